"""Runs examples/llama, and llama.cpp's tools."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / os.environ.get("TILEWRIGHT_BUILD", "build") / "llama"
sys.path.insert(0, str(ROOT))  # for bench.random_gguf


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
