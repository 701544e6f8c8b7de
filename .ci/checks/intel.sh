#!/usr/bin/env bash
# minutes: 20
# The kernels under a second OpenCL compiler: Intel's runtime for CPUs, from conda-forge.
set -euo pipefail

if [[ $(uname -m) != x86_64 ]]; then
    echo "Skipped: Intel's runtime is for x86-64 alone"
    exit 0
fi
folder=$PWD/build/intel-opencl
if [[ ! -f $folder/installed ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "This check installs Intel's OpenCL runtime with micromamba, which is not on the PATH" >&2
        exit 1
    fi
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge intel-opencl-rt=2026.2
    touch "$folder/installed"
fi

# It is then the only OpenCL device. It needs a newer libstdc++ than the system's, which NumPy would load first.
export OCL_ICD_VENDORS=$folder/etc/OpenCL/vendors LD_PRELOAD=$folder/lib/libstdc++.so.6
build/tilewright check --device opencl
# Every file's smoke tests, and then the tests that vary the kernels most.
conform() { "$PYTHON" -m pytest -q -n "$JOBS" --device opencl -k opencl --effort 0.1 "$@"; }
conform tests/conformance tests/test_{kernels,kernel_language}.py -m 'not slow'
conform tests/conformance/test_{blueprints,stages,direct,few_rows,top_k}.py tests/test_kernels.py -m slow
