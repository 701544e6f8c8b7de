#!/usr/bin/env bash
# WebGPU, through the wgpu wheel's library, on Debian's lavapipe.
set -euo pipefail
conform() { "$PYTHON" -m pytest -q -n "$JOBS" --device webgpu -k webgpu "$@"; }

packages=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
TILEWRIGHT_WGPU_LIBRARY=$packages/wgpu/resources/libwgpu_native-release.so build/tests/c/test_webgpu
conform tests/test_{webgpu,translator}.py --effort 0.3
TILEWRIGHT_WEBGPU_LIMITS=default conform tests/conformance -m smoke
