"""examples/llama against transformers, on files that llama.cpp's own tools convert and quantize.

The files are kept in the folder LLAMA_MODELS, if that is set. Remove them after a change to a model here.
"""

import functools
import io
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
from program import PARTS, ROOT, check_ids, jumble, llama, our_ids, tool

from harness import is_emulated

gguf, sentencepiece, torch, transformers = map(
    pytest.importorskip, ["gguf", "sentencepiece", "torch", "transformers"]
)

initialization = pytest.importorskip("transformers.initialization")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "<|im_start|>user\nWhere is the café, 東京 or Paris?<|im_end|>\n<|im_start|>assistant\n"
STEPS = 6
PIECES = 700  # in the SentencePiece vocabulary of the random models. Those of Qwen3 take SmolLM2's instead
SMALL = dict(
    num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, hidden_size=256, initializer_range=0.08
)
LLAMA3_ROPE = dict(
    rope_type="llama3",
    rope_theta=5e5,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=32,
)
RANDOM = {
    "llama": transformers.LlamaConfig(
        **SMALL,
        vocab_size=PIECES,
        intermediate_size=512,
        rope_parameters=LLAMA3_ROPE,
        original_max_position_embeddings=32,
    ),
    "qwen3": transformers.Qwen3Config(
        **SMALL, vocab_size=49152, intermediate_size=256, head_dim=32, tie_word_embeddings=True
    ),
    "qwen3moe": transformers.Qwen3MoeConfig(
        **SMALL,
        vocab_size=49152,
        moe_intermediate_size=256,
        head_dim=128,
        num_experts=6,
        num_experts_per_tok=2,
        norm_topk_prob=True,
    ),
    "mixtral": transformers.MixtralConfig(
        **SMALL, vocab_size=PIECES, intermediate_size=256, num_local_experts=4
    ),
}
# A file's name, and llama-quantize's options. Published mixes may give the gate a type of its own.
FILES = {
    "smol-F16": [],
    "smol-Q4_K_M": [],
    "smol-Q8_0": [],
    "smol-IQ4_XS": [],
    "llama-BF16": [],
    "llama-Q4_K_M": [],
    "llama-Q3_K_M": [],
    "qwen3-Q5_K_M": ["--tensor-type", "ffn_gate=q8_0"],
    "qwen3moe-Q4_K_M": [],
    "mixtral-Q4_0": ["--tensor-type", "ffn_up_exps=q8_0"],
}
QUICK = {("opencl", "qwen3moe-Q4_K_M", "exact"), ("vulkan", "llama-Q4_K_M", "fast")}
# A step's logits are their mean and a spread about it, and each may differ by a share of its own scale. The
# bounds are for the mean, over the logits' root mean square; and for the spread, over their deviation, at any
# token and as a root mean square. SmolLM2's means reach 5 deviations, and rounding moves them in proportion.
# With its own activations rounded to bytes, PyTorch differs by up to 0.06 in the first and in the last.
TOLERANCES = {"exact": (2e-5, 4e-4, 8e-5), "fast": (0.1, 0.5, 0.1)}


@torch.no_grad()
def give_routers_clear_margins(model: Any, experts: int) -> None:
    """Where two experts nearly tie, rounding may pick either, and the logits then have no one right value.

    So each token's embedding starts with a ranking, which no layer changes, and each router shuffles it.
    """
    embeddings = model.embed_tokens.weight
    ranks = torch.rand(len(embeddings), experts).argsort() - experts / 2
    embeddings[:, :experts] = ranks * model.config.initializer_range
    for layer in model.layers:
        layer.self_attn.o_proj.weight[:experts] = 0
        layer.mlp.experts.down_proj[:, :experts] = 0
        shuffle = torch.eye(experts)[torch.randperm(experts)]
        layer.mlp.gate.weight *= 0.01
        layer.mlp.gate.weight[:, :experts] = 20 * shuffle / layer.post_attention_layernorm.weight[:experts]


def save_random_model(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(RANDOM[name])
    for parameter in model.parameters():
        if parameter.ndim == 1:  # a norm's weights, which start as ones
            parameter.data.uniform_(0.5, 1.5)
    if experts := getattr(model.config, "num_local_experts", 0):
        give_routers_clear_margins(model.model, experts)
    model.save_pretrained(folder)
    if "qwen" in name:
        transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
        return
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter((ROOT / "LICENSE").read_text().splitlines() + [QUESTION]),
        model_writer=trained,
        model_type="bpe",
        vocab_size=PIECES,
        byte_fallback=True,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(trained.getvalue())


def convert(name: str, to: Path) -> None:
    converter = str(tool("convert_hf_to_gguf.py"))
    if name == "smol":
        hub = pytest.importorskip("huggingface_hub")
        source = hub.snapshot_download(
            SMOL, allow_patterns=["*.json", "merges.txt", "model.safetensors"], ignore_patterns="*/*"
        )
    else:
        save_random_model(name, source := to.with_name(name))
    # In this process, which has already spent the seconds that its imports take.
    with mock.patch.object(sys, "argv", [converter, str(source), "--outtype", "f16", "--outfile", str(to)]):
        runpy.run_path(converter, run_name="__main__")


def model_file(folder: Path, file: str) -> Path:
    name, mix = file.split("-")
    path, draft = folder / f"{file}.gguf", folder / f"{file}.{os.getpid()}"
    if not path.exists():
        if mix == "F16":
            convert(name, draft)
        else:
            command = [tool("llama-quantize"), *FILES[file], model_file(folder, f"{name}-F16"), draft, mix]
            subprocess.run(command, check=True, capture_output=True)
        draft.rename(path)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = Path(os.environ.get("LLAMA_MODELS") or tmp_path_factory.mktemp("models"))
    path.mkdir(parents=True, exist_ok=True)
    return path


@functools.lru_cache(1)
def reference(path: Path) -> Any:
    """transformers' model, with the values that the gguf package reads from the file."""
    name = path.name.split("-")[0]
    config = RANDOM[name] if name in RANDOM else transformers.AutoConfig.from_pretrained(SMOL)
    with initialization.no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    model.tie_weights()
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[name.upper() if "qwen" in name else "LLAMA"], config.num_hidden_layers
    )

    def values(key: str) -> np.ndarray:
        if key.endswith("gate_up_proj"):
            return np.concatenate([values(key.replace("gate_up", part)) for part in ("gate", "up")], axis=1)
        tensor = stored[names.get_name(key.removesuffix(".weight")) + ".weight"]
        array = gguf.dequantize(tensor.data, tensor.tensor_type)
        if key.endswith(("q_proj.weight", "k_proj.weight")) and "qwen" not in name:
            # The converter has interleaved the halves of each head.
            size = config.hidden_size // config.num_attention_heads
            return array.reshape(-1, size // 2, 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        return array

    for key, parameter in model.named_parameters():
        parameter.data.copy_(torch.tensor(values(key)))
    return model


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("file", FILES)
def test_logits(
    device: str, file: str, precision: str, folder: Path, tmp_path: Path, pytestconfig: pytest.Config
) -> None:
    is_quick = not is_emulated(device) or (device.split(":")[0], file, precision) in QUICK
    if not is_quick and pytestconfig.getoption("effort") <= 1:
        pytest.skip("on an emulated GPU it needs an --effort above 1")
    path = model_file(folder, file)
    prompt = our_ids(path, QUESTION)
    # Emulated GPUs take minutes to compile the kernels for 2 to 16 rows.
    batch = len(prompt) - 1 if is_emulated(device) else len(prompt) * 2 // 3
    options = ["--batch", batch, "--tokens", STEPS, *(["--exact"] if precision == "exact" else [])]
    done = llama(path, QUESTION, "--logits", tmp_path / "logits", *options, device=device)
    assert f"precision {precision}" in done.stderr.decode()

    model = reference(path)
    ours = np.fromfile(tmp_path / "logits", np.float32).reshape(STEPS, model.config.vocab_size)
    chosen = ours.argmax(-1).tolist()
    with torch.no_grad():
        wanted = model(torch.tensor([prompt + chosen[:-1]])).logits[0, -STEPS:].numpy()
    shifts = (ours - wanted).mean(-1, keepdims=True)
    spreads = (ours - wanted - shifts) / wanted.std(-1, keepdims=True)
    errors = abs(shifts).max() / np.sqrt((wanted**2).mean()), abs(spreads).max(), spreads.std(-1).max()
    print(f"{device} {file} {precision}: errors of", *(f"{error:.1e}" for error in errors))
    assert np.less(errors, TOLERANCES[precision]).all()


@pytest.mark.parametrize("file", ["smol-Q4_K_M", "llama-Q4_K_M", "qwen3moe-Q4_K_M"])
def test_token_ids(file: str, folder: Path) -> None:
    prompt = QUESTION + (ROOT / "README.md").read_text() + jumble(0, [*PARTS, "<s>", "<|im_end|>"], 5000)
    check_ids(model_file(folder, file), prompt)


def test_a_character_without_a_token_is_refused(folder: Path) -> None:
    assert (
        b"no token for the prompt's byte 0x04"
        in llama(model_file(folder, "smol-F16"), "a\4", status=1).stderr
    )


def test_an_answer_is_transformers_own_and_ends_by_itself(folder: Path) -> None:
    path, words = model_file(folder, "smol-F16"), transformers.AutoTokenizer.from_pretrained(SMOL)
    chat = [{"role": "user", "content": "Repeat this word, and say nothing else: déjà"}]
    prompt = words.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    ids = words(prompt, return_tensors="pt").input_ids
    assert our_ids(path, prompt) == ids[0].tolist()
    answer = reference(path).generate(ids, max_new_tokens=60, do_sample=False)[0, ids.shape[1] :]
    assert answer[-1] == words.eos_token_id
    assert llama(path, prompt, "--exact").stdout.decode() == words.decode(answer[:-1]) + "\n"


def test_sentencepiece_text_is_decoded(folder: Path, tmp_path: Path) -> None:
    path = model_file(folder, "llama-Q4_K_M")
    printed = llama(path, "The", "--tokens", 100, "--logits", tmp_path / "logits").stdout
    chosen = np.fromfile(tmp_path / "logits", np.float32).reshape(-1, PIECES).argmax(-1).tolist()
    words = sentencepiece.SentencePieceProcessor(str(folder / "llama" / "tokenizer.model"))
    pieces = [(words.is_byte(id), words.id_to_piece(id)) for id in chosen if not words.is_control(id)]
    assert {is_byte for is_byte, _ in pieces} == {True, False}
    spelled = (
        bytes([int(piece[1:5], 16)]) if is_byte else piece.replace("▁", " ").encode()
        for is_byte, piece in pieces
    )
    assert printed == b"".join(spelled) + b"\n"
