#!/usr/bin/env bash
# when: idle
# minutes: 55
# Kernels under CUDA 12's compilers, which drivers before release 580 and many builds of PyTorch bring.
set -euo pipefail

# Arguments: NVRTC's version, and a test of tests/test_compiles.py.
run_with() {
    local folder=$PWD/build/nvrtc-$1
    [[ -d $folder ]] || "$PYTHON" -m pip install --quiet --target "$folder" "nvidia-cuda-nvrtc-cu12==$1"
    TILEWRIGHT_NVRTC_DIR=$folder/nvidia/cuda_nvrtc/lib "$PYTHON" -m pytest -q -n "$JOBS" "tests/test_compiles.py::$2"
}

run_with 12.4.127 test_no_wgmma_is_serialized
run_with 12.4.127 test_no_register_of_a_running_wgmma_is_used
run_with 12.0.140 test_any_nvrtc_serves_any_chip
