"""Writes GGUF models with random weights: `python -m bench.random_gguf 1b Q4_K_M out.gguf`.

The blocks are random bytes, with scales that keep the activations near 1. Each tensor has the type that
llama-quantize would give it.
"""

import argparse
import math
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int
    is_tied: bool


SHAPES = {
    "1b": Shape(16, 2048, 32, 8, 8192, 128256, True),  # Llama-3.2-1B
    "8b": Shape(32, 4096, 32, 8, 14336, 128256, False),  # Llama-3-8B
}
MIXES = ("Q4_K_M", "Q8_0")
# Where a block's f16 scales lie, and the values that give random codes a mean of 0 and a deviation of 1.
SCALES = {Type.Q8_0: {0: 1 / 74}, Type.Q4_K: {0: 1 / 258, 2: 7.5 / 258}, Type.Q6_K: {208: 1 / 1365}}

Tensors = dict[str, tuple[Type, tuple[int, ...]]]


def keys_of(shape: Shape) -> dict[str, Any]:
    letters = gguf.vocab.bytes_to_unicode().values()
    return {
        "llama.block_count": shape.layers,
        "llama.context_length": 8192,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.hidden,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.kv_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.freq_base": 500000.0,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "llama-bpe",
        "tokenizer.ggml.tokens": [
            "<s>",
            "</s>",
            *letters,
            "ab",
            *(f"[{i}]" for i in range(259, shape.vocabulary)),
        ],
        "tokenizer.ggml.token_type": [3, 3] + [1] * (shape.vocabulary - 2),
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 1,
    }


def tensors_of(shape: Shape, mix: str) -> Tensors:
    usual, finer = (Type.Q4_K, Type.Q6_K) if mix == "Q4_K_M" else (Type.Q8_0, Type.Q8_0)
    width, hidden, eighth = shape.width, shape.hidden, shape.layers // 8
    kv_size = width // shape.heads * shape.kv_heads
    tensors: Tensors = {"token_embd": (finer if shape.is_tied else usual, (shape.vocabulary, width))}
    tensors["output_norm"] = Type.F32, (width,)
    if not shape.is_tied:
        tensors["output"] = finer, (shape.vocabulary, width)
    for i in range(shape.layers):
        sensitive = finer if i < eighth or i >= 7 * shape.layers // 8 or (i - eighth) % 3 == 2 else usual
        layer: Tensors = {
            "attn_k": (usual, (kv_size, width)),
            "attn_norm": (Type.F32, (width,)),
            "attn_output": (usual, (width, width)),
            "attn_q": (usual, (width, width)),
            "attn_v": (sensitive, (kv_size, width)),
            "ffn_down": (sensitive, (width, hidden)),
            "ffn_gate": (usual, (hidden, width)),
            "ffn_norm": (Type.F32, (width,)),
            "ffn_up": (usual, (hidden, width)),
        }
        tensors |= {f"blk.{i}.{name}": tensor for name, tensor in layer.items()}
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def size_of(kind: Type, shape: tuple[int, ...]) -> int:
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    return math.prod(shape) // elements * size


def random_data(rng: np.random.Generator, kind: Type, shape: tuple[int, ...]) -> np.ndarray:
    if kind == Type.F32:
        return np.ones(shape, np.float32)
    size = size_of(kind, shape)
    blocks = rng.bit_generator.random_raw(size // 8 + 1).view(np.uint8)[:size]
    for place, scale in SCALES.get(kind, {}).items():
        blocks.view(np.float16)[place // 2 :: gguf.GGML_QUANT_SIZES[kind][1] // 2] = scale / shape[-1] ** 0.5
    return blocks


def write(path: Path, keys: dict[str, Any], tensors: Tensors, architecture: str = "llama") -> None:
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, (kind, shape) in tensors.items():
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size_of(kind, shape), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for kind, shape in tensors.values():
        writer.write_tensor_data(random_data(rng, kind, shape))
    writer.close()


def write_model(path: Path, name: str, mix: str) -> None:
    write(path, keys_of(SHAPES[name]), tensors_of(SHAPES[name], mix))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=MIXES)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    write_model(arguments.path, arguments.shape, arguments.mix)
