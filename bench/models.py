"""Whole models with random weights in 16 bits, with and without tilewright.

Eager mode is `accelerate` against plain PyTorch. Compiled mode is tilewright's backend against Inductor,
both with CUDA graphs. A ratio is PyTorch's time over tilewright's.
"""

import argparse
import copy
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import tilewright.torch as twt

from . import clocks

AGREEMENT = 0.05  # the most that the two results may differ by, in norm: rounding grows through the layers
QUANTIZED_AGREEMENT = 0.5


@dataclass
class Workload:
    model: nn.Module
    inputs: tuple[Tensor, ...]
    trains: bool = False
    quantize: str | None = None


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, *keywords: str) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, tokens: Tensor) -> Any:
        return self.model(**dict.fromkeys(self.keywords, tokens))[0]


def bert(small: bool) -> Workload:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=1 if small else 12)
    tokens = torch.randint(config.vocab_size, (2, 16) if small else (32, 256))
    return Workload(FirstOutput(BertModel(config).half(), "input_ids"), (tokens,))


def resnet(small: bool) -> Workload:
    from torchvision.models import resnet50

    images = torch.randn((2, 3, 32, 32) if small else (64, 3, 224, 224))
    model = resnet50()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):  # keeps the activations within f16's range
            nn.init.uniform_(module.weight, 0.5, 1.0)
    layout: dict[str, Any] = {"dtype": torch.float16, "memory_format": torch.channels_last}
    return Workload(model.to(**layout), (images.to(**layout),))


def gpt2(small: bool) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    no_dropout: dict[str, Any] = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = GPT2Config(n_layer=1 if small else 12, use_cache=False, **no_dropout)
    tokens = torch.randint(config.vocab_size, (2, 8) if small else (8, 1024))
    model = FirstOutput(GPT2LMHeadModel(config).bfloat16(), "input_ids", "labels")
    return Workload(model, (tokens,), trains=True)


class DecodeStep(nn.Module):
    """Llama's layers on one new token, which takes the last place of a full key-value cache."""

    def __init__(self, config: Any, context: int) -> None:
        from transformers.models.llama.modeling_llama import LlamaDecoderLayer

        super().__init__()
        count = config.num_hidden_layers
        self.layers = nn.ModuleList(LlamaDecoderLayer(config, index) for index in range(count))
        shape = (1, config.num_key_value_heads, context, config.head_dim)
        for name in (f"{kind}{index}" for kind in ("keys", "values") for index in range(count)):
            self.register_buffer(name, torch.randn(shape))
        self.angles = nn.Buffer(torch.rand(1, 1, config.head_dim))

    def update(self, key: Tensor, value: Tensor, index: int, *_: Any) -> tuple[Tensor, Tensor]:
        keys, values = getattr(self, f"keys{index}"), getattr(self, f"values{index}")
        keys[:, :, -1:], values[:, :, -1:] = key, value
        return keys, values

    def forward(self, x: Tensor) -> Tensor:
        rotation = self.angles.cos(), self.angles.sin()
        for layer in self.layers:
            x = layer(x, position_embeddings=rotation, past_key_values=self)
        return x


def llama(small: bool) -> Workload:
    from transformers import LlamaConfig

    width, inner, layers = (512, 1024, 1) if small else (4096, 14336, 4)
    sizes: dict[str, Any] = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    config = LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8)
    config._attn_implementation = "sdpa"
    model = DecodeStep(config, context=512).bfloat16()
    return Workload(model, (torch.randn(1, 1, width).bfloat16(),), quantize="q4g128")


WORKLOADS = {"bert": bert, "resnet": resnet, "gpt2": gpt2, "llama": llama}


def contender(workload: Workload, ours: bool, compiled: bool) -> Callable[[], Tensor]:
    """One step. It returns what is compared: the output or, in training, the embedding's gradient."""
    model: Any = copy.deepcopy(workload.model).train(workload.trains)
    if ours and (workload.quantize or not compiled):
        twt.accelerate(model, quantize=workload.quantize) if workload.quantize else twt.accelerate(model)
    if compiled:
        model = torch.compile(model, backend=twt.backend if ours else "inductor", mode="reduce-overhead")
    if not workload.trains:
        return torch.no_grad()(partial(model, *workload.inputs))
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=1e-5, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        model(*workload.inputs).backward()
        optimizer.step()
        return parameters[0].grad

    return step


def measure(workload: Workload, compiled: bool, device: str, rounds: int) -> dict[str, float]:
    torch.compiler.reset()
    steps = {"tilewright": contender(workload, True, compiled), "torch": contender(workload, False, compiled)}
    results = []
    for step in steps.values():
        results.append(step().float().clone())
        for _ in range(2):  # a CUDA graph is recorded on the second call
            step()
    difference = float((results[0] - results[1]).norm() / results[1].norm())
    if not difference < (QUANTIZED_AGREEMENT if workload.quantize else AGREEMENT):
        raise ArithmeticError(f"WRONG RESULT: it differs from PyTorch's by {difference:.2g} of its norm")
    finish = torch.get_device_module(device).synchronize
    timers = {name: clocks.wall_timer([step], finish) for name, step in steps.items()}
    return clocks.race(timers, rounds, lambda _: None) | {"difference": difference}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("models", nargs="+", choices=WORKLOADS)
    parser.add_argument("--mode", dest="modes", action="append", choices=("eager", "compiled"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="tiny inputs and one layer, to try the harness")
    parser.add_argument("-o", "--output", type=Path, help="write the results to this JSON file")
    arguments = parser.parse_args()

    results = {}
    print(f"{'model':18}{'us':>10}{'PyTorch us':>12}{'ratio':>7}{'difference':>12}")
    for name in arguments.models:
        torch.manual_seed(0)
        with torch.device(arguments.device):
            workload = WORKLOADS[name](arguments.small)
        for mode in arguments.modes or ("eager", "compiled"):
            started, label = time.monotonic(), f"{name}, {mode}"
            results[label] = x = measure(workload, mode == "compiled", arguments.device, arguments.rounds)
            figures = f"{x['tilewright']:10.0f}{x['torch']:12.0f}{x['torch'] / x['tilewright']:7.2f}"
            print(
                f"{label:18}{figures}{x['difference']:12.1e}  ({time.monotonic() - started:.0f} s)",
                flush=True,
            )
            if arguments.output:
                arguments.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
