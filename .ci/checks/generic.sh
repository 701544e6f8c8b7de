#!/usr/bin/env bash
# when: idle
# minutes: 55
# The tests that vary the kernels most, on a small GPU that is not NVIDIA's. `make test` has run its smoke tests.
exec "$PYTHON" -m pytest -q -n "$JOBS" -m slow --device sim:generic -k generic --effort 0.3 \
    tests/conformance/test_{blueprints,stages,direct,top_k}.py tests/test_kernel_language.py
