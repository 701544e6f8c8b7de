#!/usr/bin/env bash
# minutes: 20
# Vulkan on a recent lavapipe, from conda-forge. Unlike Debian's, it has cooperative matrices and typed views of
# shared memory. Its vectors' width in bits sets the size of a subgroup.
set -euo pipefail

if [[ $(uname -m) != x86_64 ]]; then
    echo "Skipped: lavapipe's subgroups have these sizes on x86-64 alone"
    exit 0
fi
folder=$PWD/build/lavapipe
if [[ ! -f $folder/installed ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "This check installs lavapipe with micromamba, which is not on the PATH" >&2
        exit 1
    fi
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
        mesa-lavapipe=26.2 vulkan-validation-layers=1.4 libvulkan-headers=1.4 spirv-headers spirv-tools
    touch "$folder/installed"
fi

# It is then the only Vulkan device. It needs a newer libstdc++ than the system's, which NumPy would load first.
export VK_DRIVER_FILES=$folder/share/vulkan/icd.d VK_LAYER_PATH=$folder/share/vulkan/explicit_layer.d
export LD_PRELOAD=$folder/lib/libstdc++.so.6 LD_LIBRARY_PATH=$folder/lib VULKAN_SDK=$folder PATH=$folder/bin:$PATH

# Takes the size of a subgroup, what else the device's description must say, and pytest's arguments.
conform() {
    export LP_NATIVE_VECTOR_WIDTH=$((32 * $1))
    build/tilewright devices | grep "^vulkan:0 .*, subgroups of $1$2"
    "$PYTHON" -m pytest -q -n "$JOBS" --validate --device vulkan -k vulkan "${@:3}"
}

"$PYTHON" -m pytest -q tests/test_drivers.py -k khronos
build/tests/c/test_vulkan
build/tests/c/test_translate
"$PYTHON" -m pytest -q -n "$JOBS" tests/test_translator.py --validate --device vulkan --effort 3
# Four files are left to the simulator, to save time. Its matrices are too slow for 65537 tiles. The case in f32
# has as many.
conform 8 ", matrices of f16 i8 u8" tests/conformance tests/test_{kernels,kernel_language}.py --effort 0.1 \
    --ignore=tests/conformance/test_{shapes,convolutions,integer_width,limits}.py \
    --deselect 'tests/conformance/test_edge_cases.py::test_more_than_65535_batches[vulkan:0-f16]'
# At 16, lavapipe 26.2 overruns its own stack while it compiles many kernels.
conform 4 "" tests/conformance tests/test_{kernels,kernel_language}.py -m 'not slow'
