"""What examples/llama refuses, and its limits. These need no tool of llama.cpp's."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from program import ROOT, llama, our_ids

random_gguf = pytest.importorskip("bench.random_gguf")
Type = random_gguf.Type

TINY = random_gguf.Shape(layers=1, width=64, heads=2, kv_heads=1, hidden=64, vocabulary=300, is_tied=True)


def tiny(folder: Path, changes: dict[str, Any], architecture: str = "llama") -> Path:
    """A change of None takes a key or a tensor away, and a tuple is a tensor."""
    parts = (random_gguf.keys_of(TINY) | random_gguf.tensors_of(TINY, "Q8_0") | changes).items()
    keys = {name: part for name, part in parts if not isinstance(part, tuple | None)}
    tensors = {name: part for name, part in parts if isinstance(part, tuple)}
    random_gguf.write(folder / "tiny.gguf", keys, tensors, architecture)
    return folder / "tiny.gguf"


def refusal(*arguments: object, **options: Any) -> str:
    done = llama(*arguments, status=1, **options)
    assert not done.stdout
    return done.stderr.decode(errors="replace")


@pytest.mark.parametrize(
    "name, value, says",
    [
        ("tokenizer.ggml.model", "bert", 'tokenizer "bert"'),
        ("tokenizer.ggml.pre", "tekken", 'pre-tokenizer "tekken"'),
        ("tokenizer.ggml.pre", None, "lacks the key tokenizer.ggml.pre"),
        ("tokenizer.ggml.token_type", [1], "token_type must have a value for each token"),
        ("tokenizer.ggml.tokens", [1], "tokens must be an array"),
        ("tokenizer.ggml.bos_token_id", 300, "bos_token_id is outside the vocabulary"),
        ("llama.rope.scaling.type", "yarn", 'rope scaling "yarn"'),
        ("llama.rope.scale_linear", 4.0, "llama.rope.scale_linear is not implemented"),
        ("llama.rope.dimension_count", 16, "rope.dimension_count is 16"),
        ("llama.rope.freq_base", 0.0, "freq_base is 0"),
        ("llama.attention.sliding_window", 128, "llama.attention.sliding_window is not implemented"),
        ("llama.attention.value_length", 16, "value_length is 16"),
        ("llama.attention.head_count", 0, "llama.attention.head_count is 0"),
        ("llama.attention.head_count", [2], "llama.attention.head_count must be one number"),
        ("llama.attention.head_count_kv", 8, "head_count_kv is 8; it must divide the 2 heads"),
        ("llama.block_count", 2, "lacks the tensor blk.1.attn_norm.weight"),
        ("llama.block_count", None, "lacks the key llama.block_count"),
        ("llama.feed_forward_length", 96, "blk.0.ffn_gate.weight has an axis of 64"),
        ("split.count", 3, "split model"),
        ("blk.0.attn_q.bias", (Type.F32, (64,)), "blk.0.attn_q.bias is not implemented"),
        ("blk.0.attn_q.weight", (Type.F32, (64,)), "blk.0.attn_q.weight must have 2 axes"),
        ("blk.0.attn_q.weight", (Type.I32, (64, 64)), "blk.0.attn_q.weight has the unknown type 26"),
        (
            "blk.0.attn_q.weight",
            (Type.Q8_1, (64, 64)),
            'blk.0.attn_q.weight: the tensor has the format "Q8_1"',
        ),
    ],
)
def test_a_key_or_tensor_is_refused_by_name(name: str, value: Any, says: str, tmp_path: Path) -> None:
    assert says in refusal(tiny(tmp_path, {name: value}), "ab")


def test_an_architecture_is_refused_by_name(tmp_path: Path) -> None:
    assert 'architecture "gemma3"' in refusal(tiny(tmp_path, {"tokenizer.ggml.model": "t5"}, "gemma3"), "ab")


def test_foreign_files(tmp_path: Path) -> None:
    assert "README.md is not a GGUF file" in refusal(ROOT / "README.md", "ab")
    assert "is not a GGUF file" in refusal(tmp_path, "ab")
    assert "No such file" in refusal(tmp_path / "absent", "ab")
    (tmp_path / "later").write_bytes(b"GGUF\4\0\0\0")
    assert "version 4" in refusal(tmp_path / "later", "ab")


def test_cut_files(tmp_path: Path) -> None:
    whole = (path := tiny(tmp_path, {})).read_bytes()
    for size in [*range(4, 30, 5), *range(30, 7000, 149), len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert "tiny.gguf is cut short" in refusal(path, "ab")


@pytest.mark.parametrize("weight", [np.nan, 1e7])
def test_logits_that_are_not_finite_give_no_text(weight: float, tmp_path: Path) -> None:
    """A damaged weight, and one that takes keys and values past the range of the cache's f16."""
    path = tiny(tmp_path, {})
    tensors = {tensor.name: tensor for tensor in random_gguf.gguf.GGUFReader(path, "r+").tensors}
    tensors["blk.0.attn_norm.weight"].data[:] = weight
    assert "the logits after 2 tokens are not finite" in refusal(path, "ab")
    llama(path, "ab", "--exact", status=1 if np.isnan(weight) else 0)


def test_a_damaged_header_never_crashes(
    tmp_path: Path, rng: np.random.Generator, pytestconfig: pytest.Config
) -> None:
    whole = (path := tiny(tmp_path, {})).read_bytes()
    tensors = whole.index(b"token_embd")
    places = [*range(whole.index(b"</s>")), *range(tensors - 200, tensors + 650)]
    for place in rng.choice(places, round(200 * pytestconfig.getoption("effort"))):
        path.write_bytes(whole[:place] + bytes([rng.choice([0, 1, 9, 127, 255])]) + whole[place + 1 :])
        done = llama(path, "ab", "--tokens", 2, status=None)
        assert done.returncode == 0 or (done.returncode == 1 and b"llama: " in done.stderr), place


def test_the_context_bounds_the_prompt_and_the_text(tmp_path: Path) -> None:
    path = tiny(tmp_path, {"llama.context_length": 8})
    assert "the prompt has 9 tokens; the model's context is 8" in refusal(path, "x" * 8)
    for letters, steps in (7, 0), (4, 3):
        assert f"then {steps} tokens" in llama(path, "x" * letters).stderr.decode()


def test_prompts(tmp_path: Path) -> None:
    path = tiny(tmp_path, {"tokenizer.ggml.add_bos_token": False})
    assert "the prompt is empty" in refusal(path, "")
    assert llama(path, "ab", "--tokens", 0).stdout == b"\n"
    for no_utf8 in b"\xff\xe6\x9d \xf0", b"a\xc0\x80 \xe0\x80\x80":
        assert len(llama(path, "--ids", no_utf8).stdout.split()) == len(no_utf8)
    assert our_ids(tiny(tmp_path, {"tokenizer.ggml.add_eos_token": True}), "ab") == [0, 258, 1]


def test_options(tmp_path: Path) -> None:
    path = tiny(tmp_path, {})
    assert '--batch is "0"' in refusal(path, "ab", "--batch", 0)
    assert '--tokens is "many"' in refusal(path, "ab", "--tokens", "many")
    assert "abacus" in refusal(path, "ab", device="abacus")
    assert "cannot write" in refusal(path, "ab", "--logits", tmp_path)
    assert llama(path, status=2).stderr == llama("--help").stdout


def test_later_tokens_make_no_plans(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    path = tiny(tmp_path, {})
    few, many = (llama(path, "-p", 0, "-n", count).stderr.count(b"plan ") for count in (2, 300))
    assert 0 < few == many


def test_the_benchmark_runs(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "bench.llama", tiny(tmp_path, {}), "--prompt", "9", "--tokens", "4"]
    rows = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [["tiny", "pp9"], ["tiny", "tg4"]]
