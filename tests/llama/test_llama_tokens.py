"""examples/llama's token ids against llama-tokenize's."""

import io
import json
import sys
import unicodedata
from pathlib import Path
from typing import Any

import pytest
from program import PARTS, ROOT, check_ids, jumble, tool

gguf, sentencepiece, tokenizers = map(pytest.importorskip, ["gguf", "sentencepiece", "tokenizers"])
random_gguf = pytest.importorskip("bench.random_gguf")

SPECIALS = {"<|im_start|>": 3, "<|im_end|>": 3, "<think>": 4, "<think>>": 4}


def byte_level_keys(pre: str) -> dict[str, Any]:
    """Merges are learned across words, so that a word that ends in the wrong place gives other tokens."""
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    letters = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=4000, initial_alphabet=letters, show_progress=False)
    model.train_from_iterator((jumble(seed, PARTS, 20) for seed in range(100, 4000)), trainer)
    learned = json.loads(model.to_str())["model"]
    merges = [
        f"{letter} {other}" for letter in letters for other in "a1!" if letter + other not in learned["vocab"]
    ]
    merges += [" ".join(pair) for pair in learned["merges"]]
    tokens = [*dict.fromkeys([*learned["vocab"], *(merge.replace(" ", "") for merge in merges)]), "Ġunmerged"]
    return {
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": [*SPECIALS, *tokens],
        "tokenizer.ggml.token_type": [*SPECIALS.values()] + [1] * len(tokens),
        "tokenizer.ggml.merges": merges,
    }


def sentencepiece_keys() -> dict[str, Any]:
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(jumble(seed, PARTS[:-1], 20) for seed in range(100, 1000)),
        model_writer=trained,
        model_type="bpe",
        vocab_size=1500,
        byte_fallback=True,
        split_by_whitespace=False,
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    ids = range(len(model))
    kinds = [
        2 if model.is_unknown(i) else 3 if model.is_control(i) else 6 if model.is_byte(i) else 1 for i in ids
    ]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [*map(model.id_to_piece, ids), *SPECIALS],
        "tokenizer.ggml.token_type": [*kinds, *SPECIALS.values()],
        "tokenizer.ggml.scores": [*map(model.get_score, ids)] + [0.0] * len(SPECIALS),
        "tokenizer.ggml.bos_token_id": model.bos_id(),
        "tokenizer.ggml.eos_token_id": model.eos_id(),
    }


@pytest.fixture(scope="module", params=["smollm", "qwen2", "llama-bpe", "sentencepiece"])
def vocabulary(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    tool("llama-tokenize")
    keys = sentencepiece_keys() if request.param == "sentencepiece" else byte_level_keys(request.param)
    path = tmp_path_factory.mktemp("vocabulary") / f"{request.param}.gguf"
    random_gguf.write(path, random_gguf.keys_of(random_gguf.SHAPES["1b"]) | keys, {})
    return path


def test_jumbled_text(vocabulary: Path) -> None:
    check_ids(vocabulary, jumble(0, [*PARTS, *SPECIALS, " unmerged"], 30000))
    check_ids(vocabulary, "<|im_start|>" + jumble(1, [*" \n\r\ta1.'s", "<think>"], 10000) + "  ")
    check_ids(vocabulary, (ROOT / "README.md").read_text())


def test_each_edge_of_a_class_of_characters(vocabulary: Path) -> None:
    kinds = [unicodedata.category(chr(code)) for code in range(0x30000)]
    edges = {
        code + side
        for code in range(2, len(kinds))
        for side in (-1, 0)
        if kinds[code][0] != kinds[code - 1][0]
    }
    known = [chr(code) for code in sorted(edges) if kinds[code] not in ("Cn", "Cs")]
    if vocabulary.stem == "sentencepiece" or sys.version_info >= (3, 14):
        pytest.skip("needs a pre-tokenizer, and a Python whose Unicode is no newer than llama.cpp's")
    check_ids(vocabulary, "".join(f"a{one}a {one}1 {one}!" for one in known))
