"""Gates and experts: their gradients, `torch._grouped_mm`, and the experts of transformers' models."""

import copy
import io
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import tilewright.torch as twt

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps its weight")

IDS = [[0, 3], [3, -1], [1, 0], [3, 3], [-1, -1]]  # expert 2 is idle
ENDS = [2, 2, 3, 4]  # and the last of five rows is past them


def leaves(place, *shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, device=place, requires_grad=True) for shape in shapes]


def layer(x, up, gate, down, bias, p, ids):
    h = twt.matmul(x[:, None], up.mT, gate=gate.mT, choices=ids, epilogue="silu(gate) * acc")
    return twt.matmul(
        h, down, choices=ids, combine=True, bias=bias, epilogue="(acc + bias) * p", inputs={"p": p}
    )


def plain_layer(x, up, gate, down, bias, p, ids):
    h = F.silu(torch.einsum("tk,tsnk->tsn", x, gate[ids])) * torch.einsum("tk,tsnk->tsn", x, up[ids])
    rows = (torch.einsum("tsk,tskn->tsn", h, down[ids]) + bias[ids]) * p[..., None]
    return rows.where(ids[..., None] >= 0, 0).sum(1)


def layer_inputs(place, dtype=torch.float64, hidden=3, inner=2):
    shapes = (5, hidden), (4, inner, hidden), (4, inner, hidden), (4, inner, hidden), (4, hidden), (5, 2)
    return [*leaves(place, *shapes, dtype=dtype), torch.tensor(IDS, device=place)]


def with_gradients(function, inputs):
    y = function(*inputs)
    seed = torch.linspace(-1, 1, y.numel(), device=y.device).view_as(y).to(y.dtype)
    return y, *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], seed)


# ---- Gradients ----


def test_a_layer_and_its_gradients(place):
    inputs = layer_inputs(place)
    assert_close(with_gradients(layer, inputs), with_gradients(plain_layer, inputs))
    with torch.no_grad():
        assert_close(layer(*inputs), plain_layer(*inputs))


def test_a_layer_in_bf16(place):
    inputs = layer_inputs(place, torch.bfloat16, 64, 32)
    expected = with_gradients(plain_layer, [x.double() if x.requires_grad else x for x in inputs])
    for got, want in zip(with_gradients(layer, inputs), expected, strict=True):
        assert got.dtype is torch.bfloat16 and (got - want).norm() < 0.02 * want.norm()


def test_second_gradients():
    assert gradgradcheck(layer, layer_inputs("cpu"), fast_mode=True)


def test_a_gate_on_an_ordinary_product(place):
    def ours(x, both, bias):
        return twt.matmul(x, both[4:].T, gate=both[:4].T, bias=bias, epilogue="gelu(gate + bias) * acc")

    inputs = leaves(place, (2, 5, 3), (8, 3), (4,))
    expected = with_gradients(lambda x, w, bias: F.gelu(x @ w[:4].T + bias) * (x @ w[4:].T), inputs)
    assert_close(with_gradients(ours, inputs), expected)


@pytest.mark.parametrize(
    "shape", [(), (3,), (5, 1, 1), (5, 2), (4, 1, 1, 3), (4, 5, 2, 1), (1, 5, 1, 3)], ids=str
)
def test_an_input_of_any_reach_with_choices(shape):
    def product(x, w, s):
        options = {"epilogue": "tanh(acc * s + row * 0.1 - col)", "inputs": {"s": s}}
        return twt.matmul(x, w, choices=torch.tensor(IDS), **options)

    inputs = leaves("cpu", (5, 2, 2), (4, 2, 3), shape)
    assert gradcheck(product, inputs, fast_mode=True)
    assert_close(product(*inputs), torch.no_grad()(product)(*inputs))


@pytest.mark.parametrize("epilogue", ["acc + bias + s", "tanh(acc + bias) * s"])
@pytest.mark.parametrize("shape", [(3,), (5, 3), (4, 1, 3)], ids=str)
def test_an_input_of_any_reach_with_ends(shape, epilogue):
    def product(x, w, bias, s):
        return twt.matmul(x, w, ends=torch.tensor(ENDS), bias=bias, epilogue=epilogue, inputs={"s": s})

    inputs = leaves("cpu", (5, 2), (4, 2, 3), (4, 3), shape)
    assert gradcheck(product, inputs, fast_mode=True) and gradgradcheck(product, inputs, fast_mode=True)
    assert_close(product(*inputs), torch.no_grad()(product)(*inputs))


def test_what_no_expert_reads_may_be_nan(place):
    inputs = layer_inputs(place)
    expected = with_gradients(layer, inputs)
    with torch.no_grad():
        inputs[0][4], inputs[5][inputs[6] < 0] = torch.nan, torch.nan
        for weights in inputs[1:5]:
            weights[2] = torch.nan
    assert_close(with_gradients(layer, inputs), expected)


@pytest.mark.parametrize("routing", ["choices", "ends"])
def test_no_tokens(routing):
    x, w, bias = leaves("cpu", (0, 1, 2) if routing == "choices" else (0, 2), (4, 2, 3), (4, 3))
    integers = torch.zeros((0, 2) if routing == "choices" else (4,), dtype=torch.int32)
    twt.matmul(x, w, bias=bias, **{routing: integers}).sum().backward()
    assert not w.grad.any() and not bias.grad.any()


def test_a_routing_that_changes_before_the_backward_pass_is_noticed():
    inputs = layer_inputs("cpu")
    y = layer(*inputs)
    inputs[-1].fill_(0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autocast(place):
    inputs = layer_inputs(place, torch.float32, 64, 32)
    with torch.autocast(place, torch.bfloat16):
        recorded, fused = layer(*inputs), torch.no_grad()(layer)(*inputs)
    for y in recorded, fused:
        assert y.dtype is torch.bfloat16 and (y - plain_layer(*inputs)).norm() < 0.02 * y.norm()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param(twt.backend, marks=pytest.mark.slow)])
def test_compiling(backend):
    """The backend must fold nothing into such a product: rows without an expert skip the epilogue."""

    def model(x, up, gate, down, bias, p, ids):
        return twt.matmul(layer(x, up, gate, down, bias, p, ids)[:, None], up.mT, choices=ids) + 1

    inputs, compiled = (
        layer_inputs("cpu", torch.float32),
        torch.compile(model, backend=backend, fullgraph=True),
    )
    assert_close(with_gradients(compiled, inputs), with_gradients(model, inputs))
    with torch.no_grad():
        assert_close(compiled(*inputs), model(*inputs))


def test_an_exported_layer_is_two_operators_and_can_be_saved():
    class Layer(torch.nn.Module):
        forward = staticmethod(layer)

    inputs, file = tuple(x.detach() for x in layer_inputs("cpu")), io.BytesIO()
    torch.export.save(torch.export.export(Layer(), inputs), file)
    program = torch.export.load(file)
    assert [node.target for node in program.graph.nodes].count(torch.ops.tilewright.experts.default) == 2
    assert_close(program.module()(*inputs), layer(*inputs))


@pytest.mark.parametrize("records", [False, True])
@pytest.mark.parametrize(
    "options, says",
    [
        ({"combine": True}, "needs choices"),
        ({"choices": IDS}, "choices is a list"),
        ({"choices": torch.tensor(IDS) + 1}, "4 experts"),
        ({"choices": torch.tensor(IDS), "bias": torch.ones(5, 3)}, "bias"),
        ({"gate": torch.ones(4, 2, 1), "epilogue": "gate * acc"}, "one shape"),
        ({"gate": torch.ones(4, 2, 3), "choices": torch.tensor(IDS)}, "gate.* is unused"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(options, says, records):
    with pytest.raises((TypeError, ValueError), match=says):
        twt.matmul(torch.ones(5, 1, 2, requires_grad=records), torch.ones(4, 2, 3), **options)


# ---- torch._grouped_mm ----

GROUPED = {
    "rows": ((48, 16), (3, 24, 16)),
    "columns": ((3, 24, 16), (48, 16)),
    "k": ((24, 48), (16, 48)),
    "a batch": ((3, 8, 16), (3, 24, 16)),
}


@pytest.mark.parametrize("name", GROUPED)
def test_grouped_mm_and_its_gradients(place, serving, name):
    offs = None if name == "a batch" else torch.tensor([16, 16, 48], dtype=torch.int32, device=place)
    inputs = [
        x.detach().round().requires_grad_() for x in leaves(place, *GROUPED[name], dtype=torch.bfloat16)
    ]

    def product(a, b):
        return F.grouped_mm(a, b.mT, offs=offs)

    with serving() as names:
        got = with_gradients(product, inputs)
    on_host = [x.cpu() for x in inputs]
    offs = offs if offs is None else offs.cpu()
    assert names == {"_grouped_mm"}
    assert_close(got, with_gradients(product, on_host), check_device=False, atol=0.02, rtol=0.02)


def test_grouped_mm_keeps_pytorchs_strides_and_errors(place, serving):
    a, b = (torch.ones(shape, device=place, dtype=torch.bfloat16) for shape in ((10, 8), (3, 12, 8)))
    offs = torch.tensor([2, 5, 8], dtype=torch.int32, device=place)
    with serving():
        y = torch._grouped_mm(a, b.mT, offs)
    assert y.stride() == torch._grouped_mm(a, b.mT, offs).stride() == (16, 1)
    assert y[:, 0].tolist() == [8] * 8 + [0] * 2
    for wrong in (a, b.mT), (a, b.mT, offs[:2]), (a, b.mT, offs.long()), (a, b, offs):
        with twt.enable(), pytest.raises(RuntimeError):
            torch._grouped_mm(*wrong)


# ---- transformers ----

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
MODELS = {
    "Qwen3Moe": {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 48},
    "GptOss": {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 48, "head_dim": 16},
}
TOKENS = torch.arange(3, 19).view(2, 8)


def make(name, place="cpu"):
    """GptOss has biases, transposed weights and a gate of its own."""
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{name}Config")(
        **SIZES, **MODELS[name], vocab_size=50, initializer_range=0.2
    )
    with torch.device(place):
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for key, x in model.named_parameters():
        if key.endswith("proj_bias"):
            x.data.normal_()
    return model


def experts_of(model):
    return model.model.layers[0].mlp.experts


def logits(model):
    return model(TOKENS.to(model.device)).logits


def are_quantized(experts):
    return all(hasattr(x, "codes") for x in (experts.gate_up_proj, experts.down_proj))


@pytest.mark.parametrize("name", MODELS)
def test_float_experts_train_on_tilewright(place, name):
    def outcome(implementation):
        model.set_experts_implementation(implementation)
        return with_gradients(lambda *_: logits(model), list(model.parameters()))

    model = make(name, place)
    assert_close(outcome("tilewright"), outcome("eager"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_quantized_experts_are_multiplied_as_bytes(place, name, monkeypatch):
    model = make(name, place)
    rounded = copy.deepcopy(model)
    twt.accelerate(model, quantize="q4g128", skip=["self_attn", "lm_head"])
    assert are_quantized(experts_of(model))
    for field in ("gate_up_proj", "down_proj"):
        getattr(experts_of(rounded), field).data.copy_(getattr(experts_of(model), field).dequantize())
    rounded.set_experts_implementation("eager")
    monkeypatch.setattr(type(experts_of(model).down_proj), "dequantize", None)
    ours, theirs = (
        with_gradients(lambda _, m=m: logits(m), [m.model.embed_tokens.weight]) for m in (model, rounded)
    )
    assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
    tokens = TOKENS.to(place)
    assert torch.equal(*(m.generate(tokens, max_new_tokens=2, do_sample=False) for m in (model, rounded)))


@pytest.mark.parametrize("name", MODELS)
def test_a_decode_step_agrees_with_a_recorded_one(place, name, monkeypatch):
    """In a group of processes, a layer that does not say may be given the choices of another."""
    layer = experts_of(twt.accelerate(make(name, place).bfloat16(), quantize="q4g128", skip=["self_attn"]))
    x, p = (torch.rand(2, n, dtype=torch.bfloat16, device=place) for n in (32, 2))
    ids = torch.tensor([[4, 1], [-1, 0]], device=place)
    recorded = layer(x.requires_grad_(), ids, p)
    assert recorded.requires_grad
    vars(layer).pop("_is_expert_parallel", None)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    with torch.no_grad():
        assert_close(layer(x, ids % 6, p), recorded)


def test_a_stack_reads_as_its_values():
    stack = experts_of(twt.accelerate(make("Qwen3Moe"), quantize="q8")).down_proj
    values, x = stack.dequantize(), torch.randn(7, 32)
    assert hasattr(stack.mT, "codes")
    for read in (
        lambda w: w[2],
        lambda w: w.mT,
        lambda w: w.transpose(0, 2),
        lambda w: w.permute(1, 0, 2),
        x.matmul,
    ):
        assert_close(read(stack) + 0, read(values))


def test_experts_take_under_30_percent_of_their_memory_and_can_be_skipped():
    transformers = pytest.importorskip("transformers")
    with torch.device("meta"):
        model = transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(num_hidden_layers=1)).bfloat16()

    def size(**options):
        twt.accelerate(model, **options)
        return sum(x.nbytes for x in experts_of(model).state_dict().values())

    whole = size()
    assert size(quantize="q4g128", skip=["experts", "embed_tokens"]) == whole
    assert size(quantize="q4g128", skip=["embed_tokens"]) < 0.3 * whole


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_quantized_experts_are_stored_and_copied(place, name, tmp_path):
    model = twt.accelerate(make(name, place), quantize="mxfp4")
    model.save_pretrained(tmp_path)
    loaded = twt.accelerate(make(name, place), quantize="mxfp4")
    loaded.load_state_dict(model.state_dict())
    pretrained = type(model).from_pretrained(tmp_path, device_map=place)
    for other in (loaded, pretrained, copy.deepcopy(model), copy.deepcopy(model).cpu().to(place)):
        assert are_quantized(experts_of(other)) and torch.equal(logits(other), logits(model))
        assert experts_of(other).config._experts_implementation == "tilewright"
    with pytest.raises(ValueError, match="gate_up_proj was stored in the format"):
        other_state = twt.accelerate(
            make(name, place), quantize="q8", skip=["self_attn", "lm_head"]
        ).state_dict()
        experts = {key: x for key, x in other_state.items() if "experts" in key}
        model.load_state_dict(experts, strict=False)


@torch.no_grad()
def test_a_state_with_float_experts_loads_as_it_is():
    """Version 0.1 stored them so."""
    old = twt.accelerate(make("Qwen3Moe"), quantize="q8", skip="experts")
    new = twt.accelerate(make("Qwen3Moe"), quantize="q8")
    new.load_state_dict(old.state_dict())
    assert torch.equal(experts_of(new).down_proj, experts_of(old).down_proj)
    assert_close(logits(new), logits(old))


@pytest.mark.slow
def test_a_pickle_runs_in_a_new_process(tmp_path):
    model = twt.accelerate(make("Qwen3Moe"), quantize="q8")
    torch.save((model, TOKENS, logits(model).detach()), tmp_path / "model.pt")
    program = (
        "import torch; m, x, y = torch.load('model.pt', weights_only=False); assert m(x).logits.equal(y)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_experts_bias_sums_its_gradient_in_f32(place, dtype):
    x, w = (torch.ones(shape, dtype=dtype, device=place) for shape in ((4096, 1, 8), (2, 8, 8)))
    (bias,) = leaves(place, (2, 8), dtype=dtype)
    twt.matmul(
        x, w, bias=bias, choices=torch.zeros(4096, 1, dtype=torch.int32, device=place)
    ).sum().backward()
    assert bias.grad.tolist() == [[4096] * 8, [0] * 8]


def test_an_input_for_each_expert_and_slot_has_the_same_gradient_on_every_run(place):
    x, w, own = leaves(place, (5000, 1, 8), (2, 8, 16), (2, 1, 3, 16), dtype=torch.float32)
    ids = torch.randint(2, (5000, 3), device=place)

    def gradient():
        y = twt.matmul(x, w, choices=ids, epilogue="acc * own", inputs={"own": own})
        return torch.autograd.grad(y.sum(), own)[0]

    want = torch.einsum("tk,ekn,tse->esn", x[:, 0].double(), w.double(), F.one_hot(ids).double())
    first = gradient()
    assert_close(first[:, 0].double(), want, rtol=1e-4, atol=1e-2)
    assert all(torch.equal(gradient(), first) for _ in range(3))


def test_a_gate_past_the_range_of_f16_is_as_right_under_autograd(place):
    a, gate, b = (torch.full((8, 8), x, dtype=torch.float16, device=place) for x in (100, 100, 2**-13))
    for needs_gradient in False, True:
        y = twt.matmul(a, b.requires_grad_(needs_gradient), gate=gate, epilogue="silu(gate) * acc")
        assert_close(y, torch.full_like(y, 80000 * 800 * 2**-13))
