"""Whole models with random weights, and their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import tilewright as tw


@dataclass
class Workload:
    model: nn.Module
    inputs: tuple[Tensor, ...]
    trains: bool = False
    quantize: str | None = None
    skip: tuple[str, ...] = ()
    # The most that two results may differ by, in norm: as a whole, and in any one tensor. Rounding grows
    # through the layers, and in 16 bits it switches enough ReLUs to move a weight's gradient by a quarter.
    agreement: tuple[float, float] = 0.05, 0.4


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


def qlora(small: bool) -> Workload:
    """Adapters on four layers of Llama-3-8B, for 4096 tokens. PyTorch keeps the layers in bf16."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers import LlamaConfig, LlamaModel

    width, inner, layers = (512, 1024, 1) if small else (4096, 14336, 4)
    sizes: dict[str, Any] = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    model = LlamaModel(
        LlamaConfig(**sizes, num_key_value_heads=8, vocab_size=1000, use_cache=False)
    ).bfloat16()
    for module in model.modules():
        if isinstance(module, nn.Linear):  # so that both contenders have the same weights
            module.weight.data = tw.dequantize(tw.quantize(module.weight.data, "nf4"), dtype="bf16")
    inject_adapter_in_model(LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False), model)
    tokens = torch.randint(1000, (1, 24) if small else (2, 2048))
    target = torch.randn(*tokens.shape, width)
    loss = Calling(model, lambda m, tokens: F.mse_loss(m(tokens).last_hidden_state.float(), target))
    return Workload(loss, (tokens,), trains=True, quantize="nf4", skip=("embed_tokens",))


def mixture(generates: bool, small: bool) -> Workload:
    """Four layers of Qwen3-30B-A3B, on a prompt of 2048 tokens, or making 16 tokens after a short one."""
    from transformers import AutoModelForCausalLM, Qwen3MoeConfig

    sizes: dict[str, Any] = {"hidden_size": 128, "num_experts": 16, "vocab_size": 1000} if small else {}
    config = Qwen3MoeConfig(num_hidden_layers=1 if small else 4, head_dim=128, norm_topk_prob=True, **sizes)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, x in model.named_parameters():  # so that both contenders have the same weights
        if "proj" in name or "lm_head" in name:
            x.data = tw.dequantize(tw.quantize(x.data, "q4g128"), dtype="bf16")
    fixed = torch.arange(config.vocab_size).float()[None]  # scores that keep both on the same tokens

    def generate(model: Any, tokens: Tensor) -> Tensor:
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        result = model.generate(tokens, max_new_tokens=16, logits_processor=[lambda _, x: fixed], **options)
        return torch.cat(result.logits)

    tokens = torch.randint(config.vocab_size, (1, 16 if generates or small else 2048))
    call = generate if generates else lambda m, tokens: m(tokens, logits_to_keep=64).logits
    # Rounding changes the last of some tokens' choices.
    return Workload(Calling(model, call), (tokens,), False, "q4g128", ("embed_tokens",), (0.15, 0.4))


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
    "qlora": qlora,
    "moe-prefill": partial(mixture, False),
    "moe-generate": partial(mixture, True),
    "train-vit": partial(classifier, "vit_b_16", torch.contiguous_format),
    "train-convnext": partial(classifier, "convnext_tiny", torch.contiguous_format),
    "train-mobilenet": partial(classifier, "mobilenet_v3_large", torch.contiguous_format),
    "train-efficientnet": partial(classifier, "efficientnet_b0", torch.contiguous_format),
    "train-resnet": partial(classifier, "resnet50", torch.contiguous_format),
    "train-resnet-last": partial(classifier, "resnet50", torch.channels_last),
}


EAGER_ONLY = {"moe-generate"}  # its loop is Python's


def import_libraries() -> None:
    """Spares each forked process the seconds that this takes."""
    import torchvision  # noqa: F401
    from transformers import DistilBertForSequenceClassification  # noqa: F401


def for_cpu(name: str, trains: bool, is_f32: bool, batch: int, small: bool) -> Workload:
    """With f32 weights in PyTorch's default layout, on images of 224 x 224 or on 128 tokens."""
    if name == "distilbert":
        from transformers import DistilBertConfig, DistilBertForSequenceClassification

        classes, config = 100, DistilBertConfig(n_layers=1 if small else 6)
        config.num_labels = classes
        model: nn.Module = Calling(DistilBertForSequenceClassification(config), lambda m, x: m(x).logits)
        inputs = torch.randint(config.vocab_size, (batch, 16 if small else 128))
    else:
        from torchvision.models import get_model

        classes, side = 1000, 64 if small else 224
        model, inputs = get_model(name), torch.randn(batch, 3, side, side)
    labels = torch.randint(classes, (batch,))

    def call(model: nn.Module, inputs: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=not is_f32):
            return F.cross_entropy(model(inputs), labels) if trains else model(inputs)

    # In a small batch, the few ReLUs that switch in DistilBERT's head move all its gradients by 0.04.
    agreement = (0.005, 0.02) if is_f32 else (0.1 if trains else 0.05, 0.4)
    return Workload(Calling(model, call), (inputs,), trains, agreement=agreement)


# Each takes the batch's size, too.
CPU_WORKLOADS: dict[str, Callable[[int, bool], Workload]] = {
    f"cpu-{name.split('_')[0]}-{step}-{dtype}": partial(for_cpu, name, step == "train", dtype == "f32")
    for dtype in ("f32", "bf16")
    for name in ("resnet18", "mobilenet_v3_large", "distilbert")
    for step in ("infer", "train")
}
