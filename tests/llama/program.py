"""Runs examples/llama, and llama.cpp's tools."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / os.environ.get("TILEWRIGHT_BUILD", "build") / "llama"
sys.path.insert(0, str(ROOT))  # for bench.random_gguf

# What pre-tokenizers treat in different ways.
PARTS = [
    *"abst AT019.,!'-_\"<|\t\r\n\v\x1c\x85\xa0\u2009\u2028\u3000éßİя東京ー²½٣Ⅷ€’😀\u200d\u0301▁",
    *["  ", "\n\n", "\r\n", "'s", "'S", "'re", "'LL", "'ve", "'m", "'d", "'t", "the", "2024", "हिन्दी", "ไม้"],
]


def jumble(seed: int, parts: list[str], count: int) -> str:
    return "".join(random.Random(seed).choices(parts, k=count))


def llama(
    *arguments: object, device: str = "cpu", status: int | None = 0
) -> subprocess.CompletedProcess[bytes]:
    words = [word if isinstance(word, bytes) else str(word) for word in arguments]
    done = subprocess.run([PROGRAM, "--device", device, *words], capture_output=True)
    assert status in (None, done.returncode), done.stderr.decode(errors="replace")
    return done


def our_ids(model: Path, prompt: str) -> list[int]:
    return [int(word) for word in llama("--ids", model, "--", prompt).stdout.split()]


def tool(name: str) -> Path:
    if "LLAMA_CPP_DIR" not in os.environ:
        pytest.skip("needs llama.cpp's tools in the folder LLAMA_CPP_DIR, as `.ci/run llama` has them")
    return Path(os.environ["LLAMA_CPP_DIR"], name)


def check_ids(model: Path, prompt: str) -> None:
    command = [tool("llama-tokenize"), "--log-disable", "--no-escape", "--ids", "--stdin", "-m", model]
    theirs = subprocess.run(command, input=prompt.encode(), capture_output=True, check=True).stdout
    assert our_ids(model, prompt) == json.loads(theirs)
