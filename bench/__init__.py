"""Races tilewright against the strongest peer. `python -m bench --help` says how."""
