#!/usr/bin/env bash
# minutes: 30
# The Python tests that `make test` leaves out. The devices are named so that a missing one is a failure.
set -euo pipefail
slow() { "$PYTHON" -m pytest -q -n "$JOBS" -m slow --durations 5 "$@"; }

slow --device cpu,sim:sm_90 --effort 0.3
# The whole suite has run on sim:sm_90, which has all that sm_80 has. PoCL and sm_80 would add twenty minutes, so they
# take the tests that vary the kernels most.
slow --device opencl,sim:sm_80 --effort 0.3 tests/conformance/test_{blueprints,stages,direct}.py \
    tests/test_{kernels,kernel_language,hosts}.py
