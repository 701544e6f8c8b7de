#!/usr/bin/env bash
# examples/llama against transformers and llama-tokenize, on files that llama.cpp's own tools make.
# `make test` has run the tests of bad input.
set -euo pipefail

if [[ $(uname -m) != x86_64 ]]; then
    echo "Skipped: this release of llama.cpp has been tried on x86-64 alone"
    exit 0
fi
folder=$PWD/build/llama-cpp
if [[ ! -f $folder/installed ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "This check installs llama.cpp with micromamba, which is not on the PATH" >&2
        exit 1
    fi
    rm -rf "$folder"
    # Build 9222 no longer includes convert_hf_to_gguf.py.
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge 'llama.cpp=8646=cpu*'
    touch "$folder/installed"
fi

export LLAMA_CPP_DIR=$folder/bin LLAMA_MODELS=$PWD/build/llama-models
rm -rf "$LLAMA_MODELS"
"$PYTHON" -m pytest -q --device cpu,opencl,vulkan tests/llama/test_llama_{tokens,logits}.py
