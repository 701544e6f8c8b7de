#!/usr/bin/env bash
# Hopper's kernels under CUDA 12's compiler, which drivers before release 580 and many builds of PyTorch bring.
set -euo pipefail
folder=$PWD/build/nvrtc12
[[ -d $folder ]] || "$PYTHON" -m pip install --quiet --target "$folder" nvidia-cuda-nvrtc-cu12==12.4.127
export TILEWRIGHT_NVRTC_DIR=$folder/nvidia/cuda_nvrtc/lib
exec "$PYTHON" -m pytest -q -n "$JOBS" tests/test_compiles.py::test_no_wgmma_is_serialized
