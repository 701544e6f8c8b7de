"""`tilewright.torch.attention`, and `scaled_dot_product_attention` under `enable()`."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tilewright.torch as twt

TOLERANCES = {torch.float32: 2e-5, torch.bfloat16: 4e-2, torch.float16: 5e-3}  # on values of about 1


def operands(place, dtype=torch.float32, queries=20, keys=28, kv_heads=2, dv=16):
    """Laid out as projections leave them."""
    shapes = (2, queries, 4, 16), (2, keys, kv_heads, 16), (2, keys, kv_heads, dv)
    return [
        torch.randn(shape, device=place, dtype=dtype).transpose(1, 2).requires_grad_() for shape in shapes
    ]


def with_gradients(function, tensors):
    """The results, and the gradients of a fixed weighted sum of them."""
    results = function(*tensors)
    results = results if isinstance(results, tuple) else (results,)
    seeds = [torch.arange(x.numel(), device=x.device).view(x.shape).remainder(7) / 4 - 0.75 for x in results]
    return [*results, *torch.autograd.grad(results, tensors, seeds, materialize_grads=True)]


def assert_like(got, reference, tensors, tolerance=None):
    wants = with_gradients(reference, [x.detach().double().requires_grad_() for x in tensors])
    tolerance = tolerance or TOLERANCES[tensors[0].dtype]
    assert_close(got, wants, check_dtype=False, atol=tolerance, rtol=tolerance)


# ---- The differentiable function ----


def ours(q, k, v, window=9, cap=3.0):
    inputs = {"cap": cap, "window": window, "slope": torch.arange(4, device=q.device).view(4, 1, 1) / 8}
    lengths = torch.full((len(q),), k.shape[2] - 2, dtype=torch.int32, device=q.device)
    score, mask = "cap * tanh(acc / cap) + slope * (col - row)", "row - col < window"
    return twt.attention(
        q, k, v, causal=True, score=score, mask=mask, inputs=inputs, k_lengths=lengths, return_lse=True
    )


def theirs(q, k, v):
    k, v = (x[:, :, :-2].repeat_interleave(2, 1) for x in (k, v))
    places = partial(torch.arange, device=q.device)
    ahead = places(k.shape[2]) - places(k.shape[2] - q.shape[2], k.shape[2])[:, None]
    scores = 3 * torch.tanh(q @ k.mT / 4 / 3) + places(4).view(4, 1, 1) / 8 * ahead
    scores = scores.masked_fill((ahead > 0) | (ahead <= -9), -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("used", [slice(1), slice(1, 2), slice(2)], ids=["y", "lse", "both"])
def test_gradients_come_through_the_result_and_its_lse(place, dtype, used):
    tensors = operands(place, dtype, dv=8)
    assert_like(with_gradients(lambda *x: ours(*x)[used], tensors), lambda *x: theirs(*x)[used], tensors)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(place, reentrant):
    tensors = operands(place)
    checkpoint(lambda *x: ours(*x)[0], *tensors, use_reentrant=reentrant).sum().backward()
    assert_close(
        [x.grad for x in tensors], torch.autograd.grad(ours(*tensors)[0].sum(), tensors), atol=0, rtol=0
    )


def test_autocast(place):
    tensors = operands(place)
    got = with_gradients(torch.autocast(place, torch.bfloat16)(ours), tensors)
    assert [x.dtype for x in got] == [torch.bfloat16] + [torch.float32] * 4
    assert_like(got, theirs, tensors, TOLERANCES[torch.bfloat16])


@pytest.mark.slow
@pytest.mark.parametrize("backend, dynamic", [("aot_eager", True), (twt.backend, False)])
def test_torch_compile(place, backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(ours, backend=backend, dynamic=dynamic, fullgraph=True)
    for keys in (28, 33)[: 1 + dynamic]:
        tensors = operands(place, keys=keys)
        with torch.compiler.set_stance("default" if keys == 28 else "fail_on_recompile"):
            assert_like(with_gradients(compiled, tensors), theirs, tensors)


@pytest.mark.slow
def test_opcheck(place):
    q, k, v = operands(place, dv=8)
    lengths = torch.tensor([28, 5], dtype=torch.int32, device=place)
    settings = [lengths], [9], None, "k_lengths", "w", True, 0.5, None, "row - col < w", False, None
    torch.library.opcheck(torch.ops.tilewright.attention, (q, k, v, *settings))
    arguments = q.detach(), k.detach(), v.detach(), *settings
    y, lse = torch.ops.tilewright.attention(*arguments)
    torch.library.opcheck(torch.ops.tilewright.attention_backward, (y, y, lse, *arguments))


def test_a_fake_result_is_laid_out_as_a_real_one():
    for order, shape in itertools.product(itertools.permutations(range(4)), [(2, 3, 4, 8), (2, 3, 1, 8)]):
        dense = torch.empty_permuted(shape, order).zero_()
        for q in dense, dense[:1].expand(shape), dense[:, :1].expand(shape):
            fake = torch.empty_strided(shape, q.stride(), device="meta")
            strides = [twt.attention(x, x, x).squeeze().stride() for x in (q, fake)]
            assert strides[0] == strides[1], q.stride()


def test_what_gets_no_gradient_says_so(place):
    q, k, v = operands(place)
    bias = torch.zeros(28, device=place, requires_grad=True)
    with pytest.raises(ValueError, match="bias requires a gradient, and attention's inputs get none"):
        twt.attention(q, k, v, score="acc + bias", inputs={"bias": bias})
    with pytest.raises(TypeError, match="mask has type torch.float32"):
        twt.attention(q, k, v, mask=bias.detach())
    with pytest.raises(TypeError, match="k_lengths is a list"):
        twt.attention(q, k, v, k_lengths=[3, 4])
    with pytest.raises(NotImplementedError, match="torch.func"):
        torch.vmap(twt.attention)(q[None], k[None], v[None])
    (dq,) = torch.autograd.grad(twt.attention(q, k, v).square().sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        dq.sum().backward()
    y = twt.attention(q, k, v, pages=torch.tensor([[1], [0]], dtype=torch.int32, device=place))
    with pytest.raises(ValueError, match="pages"):
        y.sum().backward()


def test_a_list_that_changes_before_the_backward_pass_is_noticed(place):
    lengths = torch.tensor([28, 5], dtype=torch.int32, device=place)
    y = twt.attention(*operands(place), k_lengths=lengths)
    lengths -= 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


# ---- scaled_dot_product_attention ----

BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def hides_a_row(q, k):
    mask = torch.rand(2, 1, q.shape[2], k.shape[2], device=q.device) < 0.7
    mask[0, 0, 3] = False
    return mask


# The operands' sizes, the options for given q and k, and those of CUDA's kernels that take the call.
CALLS = {
    "plain": ({}, lambda q, k: {"scale": 0.3}, "flash cudnn efficient"),
    "grouped": (
        {"kv_heads": 2, "keys": 20},
        lambda q, k: {"enable_gqa": True, "is_causal": True},
        "flash cudnn",
    ),
    "causal, more keys": ({}, lambda q, k: {"is_causal": True}, "cudnn efficient"),
    "causal, more queries": ({"keys": 16}, lambda q, k: {"is_causal": True}, "cudnn efficient"),
    "bias": (
        {},
        lambda q, k: {"attn_mask": torch.randn_like(q[0, 0, :, :1] * k[0, 0, :, 0])},
        "cudnn efficient",
    ),
    "boolean mask": ({}, lambda q, k: {"attn_mask": hides_a_row(q, k)}, "efficient"),
}


@pytest.fixture
def fast_type(place):
    if place == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("on this GPU attention stays on PyTorch")
    return torch.float32 if place == "cpu" else torch.float16


def attention_served_since(before):
    return sorted(name.endswith("backward") for name in twt.counts().served - before if "attention" in name)


@pytest.mark.parametrize("name", CALLS)
def test_either_side_may_serve_either_pass(place, fast_type, name):
    sizes, options, kernels = CALLS[name]
    tensors = operands(place, fast_type, **{"kv_heads": 4} | sizes)
    options = options(tensors[0].detach(), tensors[1].detach())
    as_f64 = {key: x.double() if name == "bias" else x for key, x in options.items()}

    def attend(switch, *tensors):
        with switch(), sdpa_kernel(BACKENDS[kernel]):
            return F.scaled_dot_product_attention(*tensors, **options)

    for kernel in kernels.split() if place == "cuda" else ["flash"]:
        strides = set()
        for forward, backward in itertools.product([twt.enable, twt.disable], repeat=2):
            before = twt.counts().served
            with backward():
                got = with_gradients(partial(attend, forward), tensors)
            passes = [is_backward for is_backward, x in enumerate((forward, backward)) if x is twt.enable]
            # PyTorch's efficient kernel leaves its seeds on the host, and a call on two devices is not ours.
            if kernel != "efficient" or passes != [True]:
                assert attention_served_since(before) == passes, kernel
            assert_like(got, partial(F.scaled_dot_product_attention, **as_f64), tensors)
            strides.add(tuple(x.stride() for x in got))
        assert len(strides) == 1, kernel
        with torch.no_grad():
            assert_close(attend(twt.enable, *tensors), got[0], atol=5e-3, rtol=0)


def test_a_causal_bias_that_meets_the_last_key(place, fast_type):
    tensors = operands(place, fast_type, kv_heads=4)
    with twt.enable():
        got = with_gradients(
            partial(F.scaled_dot_product_attention, attn_mask=causal_lower_right(20, 28)), tensors
        )
    mask = torch.ones(20, 28, dtype=torch.bool, device=place).tril(8)
    assert_like(got, partial(F.scaled_dot_product_attention, attn_mask=mask), tensors)


@pytest.mark.filterwarnings("error::tilewright.torch.UnservedWarning")
def test_dropout_f64_and_a_bias_with_a_gradient_stay_on_pytorch(place, fast_type):
    tensors = operands(place, fast_type, kv_heads=4)
    bias = torch.randn(20, 28, device=place, dtype=fast_type, requires_grad=True)
    with twt.enable():
        before = twt.counts().served
        F.scaled_dot_product_attention(*tensors, dropout_p=0.5).sum().backward()
        F.scaled_dot_product_attention(*(x.double() for x in tensors)).sum().backward()
        assert attention_served_since(before) == []
        got = with_gradients(F.scaled_dot_product_attention, [*tensors, bias])
        assert True not in attention_served_since(before)
    assert_like(got, F.scaled_dot_product_attention, [*tensors, bias])


@pytest.mark.slow
def test_inductor_finds_the_layouts_that_it_expects(place, fast_type):
    torch.compiler.reset()
    tensors, attend = (
        operands(place, fast_type, kv_heads=4),
        partial(F.scaled_dot_product_attention, is_causal=True),
    )
    with twt.enable():
        before = twt.counts().served
        got = with_gradients(torch.compile(lambda *x: attend(*x), fullgraph=True), tensors)
        assert attention_served_since(before) == [False, True]
    assert_like(got, attend, tensors)


def test_warming(place, fast_type):
    tensors = operands(place, fast_type, kv_heads=4, keys=24)
    with twt.enable():
        before = twt.counts().served
        with twt.warming():
            first = with_gradients(F.scaled_dot_product_attention, tensors)
        assert attention_served_since(before) == []
        assert_close(with_gradients(F.scaled_dot_product_attention, tensors), first, atol=5e-3, rtol=0)
        assert attention_served_since(before) == [False, True]
