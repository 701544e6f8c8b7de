"""Rebuilds the GPU's cost models from measured times."""
