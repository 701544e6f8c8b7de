"""Has a published chat model answer a question with PyTorch's attention, and then with tilewright's.

Fails unless the two greedy answers are the same. Needs torch and transformers.
"""

import argparse
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilewright.torch  # noqa: F401  (tells transformers of attn_implementation="tilewright")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=48, help="the most to generate")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    chat = [{"role": "user", "content": arguments.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    prompt = prompt.to(arguments.device)
    # In 16 bits two tokens often tie, and any change in rounding then changes the text.
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to(arguments.device)

    answers = []
    for attention in ("sdpa", "tilewright"):
        model.set_attn_implementation(attention)
        model.generate(**prompt, max_new_tokens=2, do_sample=False)  # plans and compiles
        start = time.perf_counter()
        tokens = model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False)
        answers.append(tokens[0, prompt.input_ids.shape[1] :].tolist())
        rate = len(answers[-1]) / (time.perf_counter() - start)
        print(f"{attention}, {rate:.1f} tokens/s:\n    {tokenizer.decode(answers[-1])!r}")
    if answers[0] != answers[1]:
        sys.exit("the answers differ")


if __name__ == "__main__":
    main()
