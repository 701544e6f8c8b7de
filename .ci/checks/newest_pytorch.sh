#!/usr/bin/env bash
# minutes: 15
# tilewright.torch uses some of PyTorch's private names, so its tests also run on the newest release.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
# transformers imports torchvision, which must match.
"$PYTHON" -m pip install --quiet --no-compile --no-warn-conflicts --target "$folder" torch torchvision
export PYTHONPATH=$folder:$PYTHONPATH TORCHINDUCTOR_CACHE_DIR=$folder/inductor OMP_NUM_THREADS=1
"$PYTHON" -c 'import torch; print("PyTorch", torch.__version__)'
# A published model, three slow imports of transformers and its attention are left to the pinned version.
"$PYTHON" -m pytest -q -n "$JOBS" tests/pytorch -k 'not cuda and not distilgpt2 and not order_of_imports' \
    --ignore tests/pytorch/test_attention_transformers.py
