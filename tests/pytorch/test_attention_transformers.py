"""`attn_implementation="tilewright"`, against transformers' eager attention on small random models."""

import copy
import re

import pytest
import torch
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch as twt

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error::tilewright.torch.UnservedWarning")

SIZES = {"hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 16}
DECODERS = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 6},
    "gemma2": GROUPED | {"sliding_window": 12, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 9},
    "gpt_oss": GROUPED | {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1},
    "llama4_text": GROUPED | {"attention_chunk_size": 4, "moe_layers": [], "intermediate_size_mlp": 48},
}
ENCODERS = {
    "bert": SIZES,
    "modernbert": SIZES | {"local_attention": 6, "global_attn_every_n_layers": 2, "cls_token_id": 3},
}


def twins(name, settings, place, kind=transformers.AutoModelForCausalLM, dtype=torch.float32):
    """With tilewright's attention, and with eager."""
    config = transformers.AutoConfig.for_model(name, **settings)
    ours, eager = (
        kind.from_config(copy.deepcopy(config), attn_implementation=way, dtype=dtype).to(place).eval()
        for way in ("tilewright", "eager")
    )
    ours.load_state_dict(eager.state_dict())
    return ours, eager


def prompt(place, padded):
    tokens, counts = (
        torch.randint(3, 50, (2, 9), device=place),
        torch.ones(2, 9, dtype=torch.long, device=place),
    )
    counts[1, : 3 * padded] = 0
    return {"input_ids": tokens, "attention_mask": counts}


def generate(model, inputs, count=8, **options):
    options = {"do_sample": False, "disable_compile": True, "min_new_tokens": count} | options
    made = model.generate(
        **inputs, max_new_tokens=count, output_logits=True, return_dict_in_generate=True, **options
    )
    return made.sequences, made.logits


def close(got, want):
    assert_close(got, want, atol=5e-4, rtol=5e-4)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", DECODERS)
def test_generation(place, name, cache):
    ours, eager = twins(name, DECODERS[name], place)
    for padded in False, True:
        inputs = prompt(place, padded)
        close(*(generate(model, inputs, cache_implementation=cache) for model in (ours, eager)))


@pytest.mark.parametrize("name", ["llama", "mistral", "gemma2", "gpt_oss"])
@pytest.mark.parametrize("batch", ["padded", "packed", "own mask"])
def test_training(place, name, batch):
    inputs = prompt(place, padded=False)
    if batch == "padded":
        inputs["attention_mask"][1, 6:] = 0
    elif batch == "packed":
        inputs |= {"attention_mask": None, "position_ids": torch.arange(9, device=place).expand(2, 9) % 5}
    else:
        inputs["attention_mask"] = torch.randn(2, 1, 9, 9, device=place)
    results = []
    for model in twins(name, DECODERS[name], place):
        model.train().gradient_checkpointing_enable()
        loss = model(**inputs, labels=inputs["input_ids"], use_cache=False).loss
        results.append((loss, *torch.autograd.grad(loss, list(model.parameters()))))
    close(*results)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_query_that_a_matrix_hides_all_keys_from_gives_zeros(place, dtype):
    q = torch.randn(1, 1, 2, 16, device=place, dtype=dtype, requires_grad=True)
    mask = torch.tensor([[1, 1], [1, 0]], device=place, dtype=dtype) * torch.finfo(dtype).min
    y, _ = transformers.AttentionInterface()["tilewright"](None, q, q, q, mask[None, None])
    y[:, 0].sum().backward()
    assert not y[:, 0].any() and not q.grad.any() and torch.equal(y[0, 1, 0], q[0, 0, 1])


@pytest.mark.parametrize("name", ENCODERS)
def test_encoders(place, name):
    models = twins(name, ENCODERS[name], place, transformers.AutoModel)
    for padded in False, True:
        inputs = prompt(place, padded)
        counts = inputs["attention_mask"].bool()
        close(*(model(**inputs).last_hidden_state[counts] for model in models))


def test_an_encoder_and_a_decoder(place):
    sizes = {"vocab_size": 50, "d_model": 64, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.2}
    sizes |= {
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    }
    inputs = prompt(place, padded=True)
    close(
        *(
            generate(model, inputs)
            for model in twins("bart", sizes, place, transformers.AutoModelForSeq2SeqLM)
        )
    )


def test_a_position_bias(place):
    sizes = {"vocab_size": 50, "d_model": 64, "d_kv": 16, "d_ff": 8, "num_layers": 1, "num_heads": 4}
    models = twins("t5", sizes | {"decoder_start_token_id": 0}, place, transformers.AutoModelForSeq2SeqLM)
    inputs = prompt(place, padded=True)
    close(*(generate(model, inputs) for model in models))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_no_matrix_of_a_mask_is_made(place, cache):
    ours, _ = twins("gemma2", DECODERS["gemma2"], place)
    masks = []

    def note(_module, _arguments, options):
        masks.append(options["attention_mask"])

    for layer in ours.model.layers:
        layer.self_attn.register_forward_pre_hook(note, with_kwargs=True)
    generate(ours, prompt(place, padded=True), cache_implementation=cache)
    assert masks and not any(isinstance(mask, torch.Tensor) and mask.shape[2] > 1 for mask in masks)


@pytest.mark.parametrize("name", ["mistral", "modernbert"])
def test_dropout_stays_on_pytorch(place, name):
    settings = (DECODERS | ENCODERS)[name] | {"attention_dropout": 1e-12}
    ours, eager = twins(name, settings, place, transformers.AutoModel)
    inputs = prompt(place, padded=True)
    with pytest.warns(twt.UnservedWarning, match="attention stays on PyTorch: it has dropout"):
        got = ours.train()(**inputs).last_hidden_state
    close(got[:, 3:], eager(**inputs).last_hidden_state[:, 3:])


def test_what_neither_can_do_is_refused(place):
    ours, _ = twins("gemma2", DECODERS["gemma2"] | {"attention_dropout": 0.5}, place)
    with pytest.raises(NotImplementedError, match="it has dropout, and PyTorch's has no softcap"):
        ours.train()(**prompt(place, padded=False))


@pytest.mark.slow
def test_a_compiled_step_serves_every_length_of_a_static_cache(place):
    torch.compiler.reset()
    graphs, (ours, eager) = [], twins("llama", GROUPED, place)
    ours.forward = torch.compile(
        ours.forward, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    inputs = prompt(place, padded=True)
    close(*(generate(model, inputs, cache_implementation="static") for model in (ours, eager)))
    assert len(graphs) == 2 and all("tilewright.attention" in graph.code for graph in graphs)


@pytest.mark.slow
@pytest.mark.parametrize("padded", [False, True])
def test_a_long_generation_compiles_nothing_after_its_first_step(padded, tmp_path, monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    settings = GROUPED | {"head_dim": 56, "num_hidden_layers": 1, "max_position_embeddings": 8192}
    ours, _ = twins("llama", settings, "cuda", dtype=torch.bfloat16)
    inputs, counts = prompt("cuda", padded), []
    for tokens in 2, 4096:
        generate(ours, inputs, tokens)
        counts.append(int(re.search(r"kernels: (\d+)", tw.describe_cache())[1]))
    assert counts[1] == counts[0] > 0
