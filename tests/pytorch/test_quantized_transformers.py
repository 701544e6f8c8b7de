"""Quantized models of transformers: saving and reloading them, and their adapters."""

import copy
import json
import subprocess
import sys

import pytest
import torch
from test_quantized_weights import is_quantized
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.torch import accelerate

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:.*keeps its weight")

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
TOKENS = torch.arange(3, 19).view(2, 8)


def llama(dtype=torch.float32, **options):
    config = transformers.LlamaConfig(**SIZES, vocab_size=50, **options)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


MODELS = {
    "llama": llama,
    "tied, in bf16": lambda: llama(torch.bfloat16, tie_word_embeddings=True),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2)),
    "t5": lambda: transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=2)
    ),
    "renamed in the file": lambda: transformers.ViTForImageClassification(
        transformers.ViTConfig(**SIZES, image_size=16, patch_size=8)
    ),
    "experts, split in the file": lambda: transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**SIZES, vocab_size=50, num_key_value_heads=2, num_local_experts=2)
    ),
    "layers joined in the file": lambda: transformers.NomicBertForMaskedLM(
        transformers.NomicBertConfig(**SIZES, vocab_size=50)
    ),
}


@torch.no_grad()
def logits(model):
    tokens = TOKENS.to(model.device)
    if model.main_input_name == "pixel_values":
        return model(torch.linspace(-1, 1, 768, device=model.device).view(1, 3, 16, 16)).logits
    return model(tokens, **({"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})).logits


def quantized_layers(model):
    return [name for name, x in model.named_modules() if hasattr(x, "weight") and is_quantized(x)]


@pytest.mark.parametrize("name", MODELS)
def test_a_quantized_model_is_saved_and_reloaded(place, name, tmp_path):
    model = accelerate(MODELS[name]().to(place).eval(), quantize="q4g128")
    expected, layers = logits(model), quantized_layers(model)
    assert layers
    for folder in (tmp_path / "first", tmp_path / "second"):
        model.save_pretrained(folder, max_shard_size="20KB")
        model, report = type(model).from_pretrained(folder, device_map=place, output_loading_info=True)
        assert not any(report.values()) and quantized_layers(model) == layers
        assert torch.equal(logits(model), expected)


def test_parts_in_different_formats_reload_into_the_base_model(tmp_path):
    model = llama().eval()
    for layer, format in zip(model.model.layers, ("q8", "nf4"), strict=True):
        accelerate(layer, quantize=format, skip="o_proj")
    model.save_pretrained(tmp_path)
    assert torch.equal(transformers.AutoModel.from_pretrained(tmp_path)(TOKENS)[0], model.model(TOKENS)[0])


def test_reloading_never_makes_the_float_weights(tmp_path, monkeypatch):
    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            result = operator(*arguments, **(options or {}))
            if type(result) is torch.Tensor and result.is_floating_point() and not result.is_meta:
                seen.add(result.numel())
            return result

    model, seen = accelerate(llama(), quantize="q8"), set()
    model.save_pretrained(tmp_path)
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # a mode sees only its own thread
    with Sizes():
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert {size for size in seen if size > 32} == {50 * 32}  # the embedding


@pytest.mark.parametrize(
    "change, says",
    [
        ({"intermediate_size": 40}, "size mismatch"),
        ({"quantization_config": {"quant_method": "tilewright", "version": 2}}, "version 2"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, change, says):
    accelerate(llama(), quantize="q8").save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ValueError, match=says):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "import sys, tilewright.torch; assert 'transformers' not in sys.modules",
        "import transformers, tilewright.torch",
        "from transformers import LlamaModel; import tilewright.torch",
    ],
)
def test_the_order_of_imports_does_not_matter(tmp_path, imports):
    accelerate(llama(), quantize="q8").save_pretrained(tmp_path)
    load = "from transformers import AutoModel; "
    load += f"model = AutoModel.from_pretrained({str(tmp_path)!r}, attn_implementation='tilewright')"
    check = "assert model.layers[0].mlp.up_proj.weight.form.format == 'q8'"
    subprocess.run([sys.executable, "-c", f"{imports}; {load}; {check}"], check=True)


# ---- Adapters ----


@pytest.mark.parametrize("name, quantizes_first", [("llama", False), ("llama", True), ("gpt2", False)])
def test_adapters_train_save_and_merge(place, tmp_path, name, quantizes_first):
    peft = pytest.importorskip("peft")
    base, tokens = MODELS[name]().to(place), TOKENS.to(place)
    floats = {key: x.clone() for key, x in base.state_dict().items()}
    config = peft.LoraConfig(r=4, target_modules="all-linear", fan_in_fan_out=name == "gpt2")
    model = peft.get_peft_model(accelerate(base, quantize="q4g128") if quantizes_first else base, config)
    accelerate(model, quantize="q4g128").gradient_checkpointing_enable()
    adapters = [x for key, x in model.named_parameters() if "lora_" in key]
    assert all(type(x) is nn.Parameter and x.requires_grad for x in adapters)
    assert all(is_quantized(x.base_layer) for x in model.modules() if hasattr(x, "base_layer"))

    optimizer, losses = torch.optim.Adam(adapters, lr=1e-2), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = model.train()(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 0.1
    expected = logits(model.eval())

    model.save_pretrained(tmp_path / "adapter")
    other = MODELS[name]().to(place)
    other.load_state_dict(floats)
    other = peft.PeftModel.from_pretrained(accelerate(other, quantize="q4g128"), tmp_path / "adapter")
    assert_close(logits(other.eval()), expected)

    for merged in (model.merge_and_unload(), other.merge_and_unload(safe_merge=True)):
        assert_close(logits(merged), expected, atol=1e-4, rtol=1e-4)
    merged.save_pretrained(tmp_path / "merged")
    reloaded = type(merged).from_pretrained(tmp_path / "merged", device_map=place)
    assert_close(logits(reloaded), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("skips", [False, True])
def test_an_adapter_that_replaces_a_layer_is_reloaded(tmp_path, skips):
    peft = pytest.importorskip("peft")
    base = llama()
    config = peft.LoraConfig(r=4, target_modules=["q_proj"], modules_to_save=["lm_head"])
    model = peft.get_peft_model(accelerate(copy.deepcopy(base), quantize="q8"), config)
    model(TOKENS, labels=TOKENS).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    model.save_pretrained(tmp_path)
    if skips:
        other = peft.PeftModel.from_pretrained(accelerate(base, quantize="q8", skip="lm_head"), tmp_path)
    else:
        other = accelerate(peft.PeftModel.from_pretrained(base, tmp_path), quantize="q8")
    assert_close(logits(other.eval()), logits(model.eval()))


@pytest.mark.parametrize("options", [{"use_dora": True}, {"modules_to_save": ["lm_head"]}])
def test_adapters_that_read_or_copy_the_weight_train_and_merge(options):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights=False, **options)
    model = peft.get_peft_model(accelerate(llama(), quantize="q8"), config)
    model(TOKENS, labels=TOKENS).loss.backward()
    assert all(x.grad.any() for x in model.parameters() if x.requires_grad)
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert is_quantized(model.base_model.model.model.layers[0].self_attn.q_proj.base_layer)
    assert_close(logits(model.eval()), logits(model.merge_and_unload()), atol=1e-4, rtol=1e-4)
