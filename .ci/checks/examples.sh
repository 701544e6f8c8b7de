#!/bin/bash
# The examples on published models. Each compares its result with PyTorch's, and fails if they differ.
set -e
"$PYTHON" examples/embed_sentences.py
"$PYTHON" examples/classify_photo.py
"$PYTHON" examples/chat.py --tokens 24
# It fails unless the loss falls, and the saved model and adapter give the same logits.
"$PYTHON" examples/finetune_lora.py
# This one only reports. Its perplexity must rise by under 1% in 8 bits, and by under 25% in 4.
"$PYTHON" examples/generate_text.py --tokens 8 | awk '{ print; p[$1] = $5 }
    END { exit !(p["q4g128"] > 1 && p["q8"] < 1.01 * p["original"] && p["q4g128"] < 1.25 * p["original"]) }'
