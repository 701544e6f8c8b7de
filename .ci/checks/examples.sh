#!/bin/bash
# The examples on published models. Each compares its result with PyTorch's, and fails if they differ.
set -e
"$PYTHON" examples/embed_sentences.py
"$PYTHON" examples/classify_photo.py
