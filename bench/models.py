"""Whole models with random weights, in 16 bits or under autocast, with and without tilewright.

Eager mode is `accelerate` against plain PyTorch. Compiled mode is tilewright's backend against Inductor,
both with CUDA graphs. A ratio is PyTorch's time over tilewright's.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import tilewright as tw
import tilewright.torch as twt

from . import clocks

AGREEMENT = 0.05  # the most that the two results may differ by, in norm: rounding grows through the layers
MODES = ("eager", "compiled")
SAMPLE_SECONDS = 20
STEPS = 8  # with no wait between them, so that the host runs ahead of the device as it does in a real loop
FORKS = multiprocessing.get_context("fork")
CUDNN_SEARCH = FORKS.Lock()  # it times its candidates, so only one process may search at a time


@dataclass
class Workload:
    model: nn.Module
    inputs: tuple[Tensor, ...]
    trains: bool = False
    quantize: str | None = None


class Calling(nn.Module):
    def __init__(self, model: nn.Module, call: Callable[[Any, Tensor], Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, tokens: Tensor) -> Any:
        return self.call(self.model, tokens)


def bert(small: bool) -> Workload:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=1 if small else 12)
    tokens = torch.randint(config.vocab_size, (2, 16) if small else (32, 256))
    # Under a compiler BertModel.forward makes a mask that hides nothing, and rules out flash attention.
    model = Calling(BertModel(config).half(), lambda m, tokens: m.encoder(m.embeddings(tokens))[0])
    return Workload(model, (tokens,))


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
    sizes: dict[str, Any] = {"n_layer": 1, "n_embd": 48, "vocab_size": 1001} if small else {}
    config = GPT2Config(use_cache=False, **sizes, **no_dropout)
    tokens = torch.randint(config.vocab_size, (2, 8) if small else (8, 1024))
    model = GPT2LMHeadModel(config).bfloat16()
    model.loss_type = "ForCausalLM"  # or it logs a warning, which splits the compiled graph
    return Workload(Calling(model, lambda m, tokens: m(tokens, labels=tokens).loss), (tokens,), trains=True)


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

    def update(self, key: Tensor, value: Tensor, index: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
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
    for module in model.modules():
        if isinstance(module, nn.Linear):  # so that both contenders have the same weights
            module.weight.data = tw.dequantize(tw.quantize(module.weight.data, "q4g128"), dtype="bf16")
    return Workload(model, (torch.randn(1, 1, width).bfloat16(),), quantize="q4g128")


def classifier(name: str, layout: torch.memory_format, small: bool) -> Workload:
    """One of torchvision's, trained with f32 weights under autocast."""
    from torchvision.models import get_model

    torch.backends.cudnn.benchmark = True
    batch, side = (2, 32) if small else (64, 224)
    model = get_model(name, **({"image_size": side} if name.startswith("vit") else {}))
    for module in model.modules():
        if isinstance(module, nn.Linear) and not module.weight.any():  # or no gradient would pass it
            module.reset_parameters()
    images, labels = torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))

    def loss(model: nn.Module, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16):
            return F.cross_entropy(model(images), labels)

    model = Calling(model.to(memory_format=layout), loss)
    return Workload(model, (images.to(memory_format=layout),), trains=True)


WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    "bert": bert,
    "resnet": resnet,
    "gpt2": gpt2,
    "llama": llama,
    "train-vit": partial(classifier, "vit_b_16", torch.contiguous_format),
    "train-convnext": partial(classifier, "convnext_tiny", torch.contiguous_format),
    "train-mobilenet": partial(classifier, "mobilenet_v3_large", torch.contiguous_format),
    "train-efficientnet": partial(classifier, "efficientnet_b0", torch.contiguous_format),
    "train-resnet": partial(classifier, "resnet50", torch.contiguous_format),
    "train-resnet-last": partial(classifier, "resnet50", torch.channels_last),
}


def make_step(workload: Workload, ours: bool, compiled: bool) -> Callable[[], list[Any]]:
    """A step returns what is compared: the output or, in training, the gradients."""
    model: Any = workload.model.train(workload.trains)
    if ours and (workload.quantize or not compiled):
        twt.accelerate(model, quantize=workload.quantize)
    if compiled:
        model = torch.compile(model, backend=twt.backend if ours else "inductor", mode="reduce-overhead")
    if not workload.trains:
        return torch.no_grad()(lambda: [model(*workload.inputs)])
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=1e-5, fused=True)

    def step() -> list[Any]:
        optimizer.zero_grad()
        model(*workload.inputs).backward()
        optimizer.step()
        return [x.grad for x in parameters]

    return step


def make_workload(name: str, arguments: argparse.Namespace) -> Workload:
    warnings.simplefilter("error", twt.UnservedWarning)
    torch.manual_seed(0)
    with torch.device(arguments.device):
        return WORKLOADS[name](arguments.small)


def serve(pipe: Connection, name: str, mode: str, ours: bool, arguments: argparse.Namespace) -> None:
    """Sends a part of the first result, and then a time for each request."""
    workload = make_workload(name, arguments)
    step = make_step(workload, ours, mode == "compiled")
    # With a batch's own statistics, an untrained network's gradients change wholly with any rounding.
    norms = [x for x in workload.model.modules() if isinstance(x, nn.BatchNorm2d) and x.training]
    for norm in norms:
        norm.eval()
    with CUDNN_SEARCH if torch.backends.cudnn.benchmark and not ours else contextlib.nullcontext():
        result = torch.cat([x.flatten() for x in step()])
    part = result[:: 1 + result.numel() // 10**6].double().cpu().numpy()
    for norm in norms:
        norm.train()
    for _ in range(2):  # a CUDA graph is recorded on the second call
        step()
    finish = torch.get_device_module(arguments.device).synchronize
    finish()
    pipe.send(part)
    pipe.recv()

    def steps() -> None:
        for _ in range(STEPS):
            step()

    timer = clocks.wall_timer([steps], finish)
    while True:
        pipe.send(timer() / STEPS)
        pipe.recv()


class Contender:
    """Each has a process of its own, so that all compile at once. They are timed one at a time."""

    def __init__(self, *arguments: Any) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = FORKS.Process(target=serve, args=(far_end, *arguments))
        self.process.start()
        far_end.close()

    def receive(self, seconds: float) -> Any:
        if not self.pipe.poll(seconds):
            raise TimeoutError("out of time")
        return self.pipe.recv()

    def sample(self) -> float:
        self.pipe.send(None)
        return float(self.receive(SAMPLE_SECONDS))


def race(ours: Contender, theirs: Contender, rounds: int) -> dict[str, float]:
    found, expected = ours.receive(0), theirs.receive(0)
    difference = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    if not difference < AGREEMENT:
        raise ArithmeticError(f"WRONG RESULT: it differs from PyTorch's by {difference:.2g} of its norm")
    times = clocks.race({"us": ours.sample, "peer_us": theirs.sample}, rounds, lambda _: None)
    return times | {"ratio": times["peer_us"] / times["us"], "difference": difference}


def time_first_step(name: str, ours: bool, arguments: argparse.Namespace) -> float:
    """With empty caches, NVIDIA's own included, and without cuDNN's search."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TILEWRIGHT_CACHE_DIR=f"{folder}/ours", CUDA_CACHE_PATH=f"{folder}/nvidia")
        step = make_step(make_workload(name, arguments), ours, compiled=False)
        torch.backends.cudnn.benchmark = False
        start = time.perf_counter()
        with twt.warming():
            step()
        step()
        torch.get_device_module(arguments.device).synchronize()
        return time.perf_counter() - start


def report_first_steps(arguments: argparse.Namespace) -> dict[str, Any]:
    results = {}
    print(f"{'model':26}{'s':>10}{'PyTorch s':>12}")
    with FORKS.Pool(1, maxtasksperchild=1) as fresh:
        for name in arguments.models:
            ours, theirs = (fresh.apply(time_first_step, (name, x, arguments)) for x in (True, False))
            results[name] = {"seconds": ours, "peer_seconds": theirs}
            print(f"{name:26}{ours:10.1f}{theirs:12.1f}")
    return results


def report_races(arguments: argparse.Namespace) -> dict[str, Any]:
    """The result of a race that failed is None."""
    deadline, results = time.monotonic() + arguments.limit, dict[str, Any]()
    pairs = {
        f"{name}, {mode}": [Contender(name, mode, ours, arguments) for ours in (True, False)]
        for name in arguments.models
        for mode in arguments.modes or MODES
    }
    contenders = [contender for pair in pairs.values() for contender in pair]
    try:
        for contender in contenders:
            contender.pipe.poll(max(0, deadline - time.monotonic()))
        for contender in contenders:
            if not contender.pipe.poll(0):
                contender.process.kill()  # or it would disturb the others' times
        print(f"{'model':26}{'us':>10}{'PyTorch us':>12}{'ratio':>7}{'difference':>12}")
        for label, (ours, theirs) in pairs.items():
            try:
                x = results[label] = race(ours, theirs, arguments.rounds)
                print(
                    f"{label:26}{x['us']:10.0f}{x['peer_us']:12.0f}{x['ratio']:7.2f}{x['difference']:12.1e}"
                )
            except (ArithmeticError, EOFError, OSError) as error:
                results[label] = None
                print(f"{label:26}! {str(error) or 'a process failed, or ran out of time'}")
    finally:
        for contender in contenders:
            contender.process.kill()
    return results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", choices=WORKLOADS)
    add("--mode", dest="modes", action="append", choices=MODES, help="by default, both")
    add("--device", default="cuda")
    add("--rounds", type=int, default=7)
    add(
        "--limit", type=float, default=900, metavar="SECONDS", help="give up on what has not compiled by then"
    )
    add("--first-steps", action="store_true", help="time an eager step under warming() and the one after it")
    add("--small", action="store_true", help="small inputs and few layers, to try the harness")
    add("-o", "--output", type=Path, help="write the results to this JSON file")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    results = report_first_steps(arguments) if arguments.first_steps else report_races(arguments)
    if arguments.output:
        arguments.output.write_text(json.dumps(results, indent=1))
    return None in results.values()


if __name__ == "__main__":
    sys.exit(main())
