#!/usr/bin/env bash
# minutes: 40
# The Python tests that `make test` leaves out. The devices are named so that a missing one is a failure.
exec "$PYTHON" -m pytest -q -n "$JOBS" -m slow --device cpu,opencl,sim:sm_80,sim:sm_90 --durations 10
