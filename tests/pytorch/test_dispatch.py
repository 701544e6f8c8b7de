"""enable(): PyTorch's products on tilewright, with everything else as PyTorch has it."""

import io
import itertools
import runpy
import subprocess
import sys
import threading
import time
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
import tilewright.torch as twt
from tilewright._core import signature
from tilewright.torch import _dispatch, _setting

pytestmark = pytest.mark.filterwarnings("error::tilewright.torch.UnservedWarning")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


def is_served():
    before = twt.counts().served["mm"]
    torch.ones(2, 2) @ torch.ones(2, 2)
    return twt.counts().served["mm"] > before


# ---- The switch ----


def test_each_context_restores_what_it_found():
    assert not is_served()
    twt.enable()
    with twt.disable():
        with pytest.raises(KeyError), twt.enable():
            assert is_served()
            raise KeyError
        assert not is_served()
    assert is_served()
    with pytest.raises(ValueError, match="precision is 'rough'"):
        twt.enable("rough")
    twt.disable()
    assert not is_served()


def test_switching_while_other_threads_multiply():
    a, stop, results = torch.ones(8, 8), threading.Event(), set()

    def multiply():
        while not stop.is_set():
            results.add((a @ a).sum().item())

    threads, before = [threading.Thread(target=multiply) for _ in range(2)], twt.counts()
    for thread in threads:
        thread.start()
    for switch in [twt.enable, twt.disable] * 20:
        switch()
        time.sleep(0.002)
    stop.set()
    for thread in threads:
        thread.join()
    after = twt.counts()
    assert results == {512} and after.served - before.served and after.left - before.left


def test_the_thread_count_is_pytorchs(serving):
    theirs = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            with serving():
                torch.ones(2, 2) @ torch.ones(2, 2)
            assert tw.thread_count() == count
    finally:
        torch.set_num_threads(theirs)


SHARING = """
import os, pathlib, signal, torch, tilewright as tw, tilewright.torch as twt

def threads():
    return {x.name: (x / "comm").read_text() for x in pathlib.Path("/proc/self/task").iterdir()}

def has_own_pool():
    return "tilewright\\n" in threads().values()

torch.set_num_threads(5)
a = torch.randn(512, 512).tanh()
team = threads()
twt.enable()
expected = (a @ a).numpy().tobytes()
tw.set_threads(2)
assert twt.matmul(a, a).numpy().tobytes() == expected and tw.thread_count() == 5
for side in range(32, 128, 8):  # some of these want only a part of the team
    a[:side, :side] @ a[:side, :side]
assert threads() == team

if os.fork() == 0:
    signal.alarm(20)
    os._exit(0 if (a @ a).numpy().tobytes() == expected and has_own_pool() else 1)
assert os.wait()[1] == 0

tw.set_threads(5)
assert tw.matmul(a.numpy(), a.numpy()).tobytes() == expected and has_own_pool()
"""


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="PyTorch has no OpenMP")
def test_products_run_on_pytorchs_threads_except_after_a_fork():
    subprocess.run([sys.executable, "-c", SHARING], check=True, timeout=100)


def test_an_old_pytorch_is_refused_at_import(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cpu"))
    with pytest.raises(ImportError, match=r"PyTorch is version 2\.9\.1"):
        runpy.run_path(twt.__file__)


# ---- Precision ----


def test_which_precision_the_switches_ask_for(monkeypatch):
    def on_cuda():
        return [_setting.f32_precision(True, is_conv) for is_conv in (False, True)]

    assert on_cuda() == ["exact", "exact"]
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        assert on_cuda() == ["exact", "exact"]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert on_cuda() == ["exact", "tf32"] and _setting.f32_precision(False, True) == "exact"
        with twt.enable("exact"):
            twt.accelerate(nn.Identity())
            assert on_cuda() == ["exact", "exact"]
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        assert on_cuda() == ["exact", "exact"]
    with twt.enable("tf32"):
        assert on_cuda() == ["tf32", "tf32"]


@needs_gpu
def test_tf32_is_used_only_where_it_is_allowed(serving, monkeypatch):
    x, w = torch.full((256, 256), 1 + 2**-12, device="cuda"), torch.eye(256, device="cuda")

    def rounded(precision=None):
        with serving(precision):
            results = x @ w, F.conv2d(x.view(1, 256, 16, 16), w.view(256, 256, 1, 1))
        return [y.max().item() == 1 for y in results]

    assert rounded() == [False, False] and rounded("tf32") == [True, True]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert rounded() == [False, True] and rounded("exact") == [False, False]
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
        assert rounded() == [True, True]
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        assert rounded() == [False, False]


# ---- What lies above the kernels ----


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation(place, reentrant, serving):
    class Model(nn.Module):
        def forward(self, x):
            return checkpoint(lambda x: x @ self.w, x, use_reentrant=reentrant)

    model, x = Model(), torch.eye(2, device=place, requires_grad=True)
    model.w = nn.Parameter(torch.tensor([[1.0, 2], [3, 4]], device=place))
    with serving():
        twt.accelerate(model)(x).sum().backward()
    assert x.grad.tolist() == [[3, 7], [3, 7]] and model.w.grad.tolist() == [[1, 1], [1, 1]]


def _under_cpu_autocast(a, b):
    with torch.autocast("cpu", torch.bfloat16):
        return torch.mv(a, b[0])


def _nested(a, b, layout):
    return F.linear(torch.nested.nested_tensor([a[:2], a], layout=layout), b).unbind()


def _flops(a, b):
    with FlopCounterMode(display=False) as counter:
        F.conv1d(F.linear(a, b), b[..., None])
    return counter.get_total_flops()


def _in_place_on_a_graph(a, b):
    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    c = a * 2
    c.addmm_(a, b, beta=0.5)
    return c._version, c, torch.autograd.grad(c.square().sum(), (a, b))


def _inference(a, b):
    with torch.inference_mode():
        return (a * 2).addmm_(a, b), F.conv1d(a, b[..., None])


def _subclassed(a, b):
    class Tagged(torch.Tensor):
        pass

    a, b = a.clone().requires_grad_(), b.as_subclass(Tagged)
    with torch.device("meta"):  # a mode that changes what `torch.empty` does
        y = F.conv1d(a @ b, b[..., None])
        (gradient,) = torch.autograd.grad(y, a, y.detach())
    return (
        type(y) is Tagged,
        type(gradient) is Tagged,
        y.as_subclass(torch.Tensor),
        gradient.as_subclass(torch.Tensor),
    )


PROGRAMS = {
    "a subclass and a mode": _subclassed,
    "mv under autocast": _under_cpu_autocast,
    "strided nested tensors": lambda a, b: _nested(a, b, torch.strided),
    "jagged nested tensors": lambda a, b: _nested(a, b, torch.jagged),
    "flop counter": _flops,
    "torch.func": lambda a, b: torch.func.vmap(torch.func.hessian(lambda x: (x @ b).sin().sum()))(a),
    "in place on a graph": _in_place_on_a_graph,
    "inference mode": _inference,
    "a traced program's call": lambda a, b: torch._convolution(
        a[None], b[..., None], None, [1], [0], [1], False, [0], 1, False, False, True, False
    ),
    "beta of 0": lambda a, b: torch.addmm(a * torch.nan, a, b, beta=0, alpha=3),
    "negated views": lambda a, b: torch.mm(a._neg_view(), b, out=torch.empty_like(a)._neg_view()),
    "expanded operands": lambda a, b: torch.bmm(a.expand(3, 4, 4), b[:1].expand(3, 4, 4)),
    "fused relu": lambda a, b: torch._addmm_activation(b[0], a, b, alpha=2),
    "fused gelu": lambda a, b: torch._addmm_activation(b[0], a, b, use_gelu=True),
    "tensordot": lambda a, b: torch.tensordot(a.view(2, 2, 4), b.view(4, 2, 2), ([0, 2], [1, 0])),
    "einsum": lambda a, b: torch.einsum("ij,jk,kl->li", a, b, a),
}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("name", PROGRAMS)
def test_as_without_tilewright(place, name, serving):
    a, b = torch.randn(2, 4, 4, device=place)
    with serving():
        found = PROGRAMS[name](a, b)
    torch.testing.assert_close(found, PROGRAMS[name](a, b))


def test_an_alpha_of_0_reads_no_operand(place):
    c, a = torch.randn(4, 4, device=place), torch.full((4, 4), torch.nan, device=place)
    expected = torch.addmm(c, a, a, alpha=0)
    with twt.enable():
        torch.testing.assert_close(torch.addmm(c, a, a, alpha=0), expected, equal_nan=True)


@needs_gpu
def test_wider_results(serving):
    a, b = torch.randn(2, 3, 16, 16, device="cuda", dtype=torch.bfloat16)
    c = torch.randn(3, 16, 16, device="cuda")
    with serving():
        found = [
            torch.mm(a[0], b[0], torch.float32),
            torch.bmm(a, b, torch.float32, out=torch.empty_like(c)),
            torch.addmm(c[0], a[0], b[0], torch.float32),
            torch.baddbmm(c, a, b, torch.float32, beta=2),
        ]
    exact = a.float() @ b.float()
    torch.testing.assert_close(found, [exact[0], exact, exact[0] + c[0], exact + 2 * c])


@needs_gpu
def test_a_step_on_a_side_stream_in_a_cuda_graph(serving):
    x, w = (torch.ones(shape, dtype=torch.float16, device="cuda") for shape in ((2, 8, 5, 5), (8, 8, 1, 1)))
    graph = torch.cuda.CUDAGraph()
    with serving(), torch.cuda.graph(graph):
        y = F.conv2d(x, w.requires_grad_()) @ x
        (gradient,) = torch.autograd.grad(y, w, torch.ones_like(y))
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert (y == 40 * value**2).all() and (gradient == 250 * value**2).all()


@pytest.mark.slow
def test_an_accelerated_model_is_exported_saved_and_loaded(serving):
    model = twt.accelerate(nn.Sequential(nn.Conv1d(3, 4, 3), nn.Linear(6, 5)))
    (x, other), file = torch.randn(2, 2, 3, 8), io.BytesIO()
    torch.export.save(torch.export.export(model, (x,)), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    with serving():
        found = loaded(other)
    with twt.disable():
        torch.testing.assert_close(found, model(other))


# ---- Recipes ----


def test_a_signature_has_all_but_addresses_and_values():
    x = torch.zeros(2, 1, 3)
    arrays = [
        x,
        x.double(),
        x.half(),
        x.bfloat16(),
        x[:1],
        x[0],
        x.mT,
        x.as_strided(x.shape, (3, 1, 1)),
        x.sum(),
    ]
    others = [
        None,
        0,
        1,
        1.0,
        -0.0,
        0.0,
        "",
        "a",
        [],
        [[]],
        [[1], 2],
        [[1, 2]],
        {},
        {"alpha": 2},
        {"beta": 2},
    ]
    keys = [signature(value) for value in arrays + others]
    assert None not in keys and len(set(keys)) == len(keys)
    assert signature(x) == signature(nn.Parameter(torch.ones(3, 1, 3))[1:])
    for value in (torch.float32, 1j, 2**64, x.to_sparse(), [0] * 1000, [[[[[]]]]]):
        assert signature(x, value) is None


def test_a_recipe_serves_only_its_own_calls_and_keeps_no_tensor(serving, monkeypatch):
    monkeypatch.setattr(_dispatch, "_RECIPE_LIMIT", 3)
    c, a = torch.randn(2, 4, 4)
    factors = [{}, {"alpha": 2}, {"beta": 2}, {"alpha": 2.5, "beta": 0}, {"alpha": 2}, {}]
    with serving():
        found = [torch.addmm(c, a, a, **x) for x in factors]
        x, out = torch.randn(1, 2, 5), torch.empty(0)
        F.conv1d(x, torch.mm(x[0], x[0].T, out=out)[..., None])
    torch.testing.assert_close(found, [torch.addmm(c, a, a, **x) for x in factors])
    references = weakref.ref(x), weakref.ref(out)
    del x, out
    assert [reference() for reference in references] == [None, None]


# ---- Layouts ----


def laid_out(shape, channels_last, **options):
    x = torch.randn(shape, **options)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolutions_have_pytorchs_strides(place, axes, dtype, serving):
    for x_last, w_last, transposed, groups, taps in itertools.product(*[(False, True)] * 3, (1, 4), (1, 2)):
        x = laid_out((2, 4, *[5] * axes), x_last, dtype=dtype, device=place)
        w = laid_out((4, 4 // groups, *[taps] * axes), w_last, dtype=dtype, device=place)
        window = [1] * axes, [0] * axes, [1] * axes, transposed, [0] * axes, groups

        def both_passes(x=x, w=w, window=window):
            y = torch.convolution(x, w, None, *window)
            dy = torch.ones(y.shape).to(y)
            return y, *torch.ops.aten.convolution_backward(dy, x, w, None, *window, [True, True, False])[:2]

        with serving():
            found = both_passes()
        for ours, theirs in zip(found, both_passes(), strict=True):
            axes_of = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
            assert all(side == 1 or i == j for side, i, j in axes_of), (x.stride(), w.stride(), window)
            limit = (2**-6 if dtype == torch.bfloat16 else 1e-5) * theirs.abs().max().item()
            torch.testing.assert_close(ours, theirs, atol=limit, rtol=0)


# ---- What is left to PyTorch ----

WRONG_CALLS = {
    "depth": lambda a: torch.mm(a, a[:3]),
    "types": lambda a: torch.mm(a, a.double()),
    "a batch in mm": lambda a: torch.mm(a[None], a),
    "a vector in mm": lambda a: torch.mm(a, a[0]),
    "batches that would broadcast": lambda a: torch.bmm(a[None], a.expand(2, 4, 4)),
    "a matrix in dot": lambda a: torch.dot(a, a[0]),
    "a matrix in mv": lambda a: torch.mv(a, a),
    "the input's type": lambda a: torch.addmm(a.double(), a, a),
    "the input's shape": lambda a: torch.addmm(a[:3], a, a),
    "the input's rank": lambda a: torch.addmm(a[None], a, a),
    "the shape of an unread input": lambda a: torch.baddbmm(a[:3], a[None], a[None], beta=0),
    "a complex factor": lambda a: torch.addmm(a, a, a, alpha=1j),
    "in place, broadcast": lambda a: a[0].clone().addmm_(a, a),
    "in place, empty": lambda a: a.new_empty(0).addmv_(a, a[0]),
    "out's type": lambda a: torch.mm(a, a, out=a.double()),
    "out_dtype": lambda a: torch.mm(a, a, torch.float64),
    "channels": lambda a: F.conv1d(a[None], a[:, :3, None]),
    "the bias's shape": lambda a: F.conv1d(a[None], a[..., None], a[0, :1]),
    "the weight's type": lambda a: F.conv1d(a[None], a[..., None].double()),
    "a window past the image": lambda a: F.conv1d(a[None], a.expand(4, 4, 4), dilation=2),
    "negative padding": lambda a: F.conv1d(a[None], a[..., None], padding=-1),
    "output padding": lambda a: F.conv_transpose1d(a[None].double(), a[..., None].double(), output_padding=1),
}


@pytest.mark.parametrize("name", WRONG_CALLS)
def test_a_wrong_call_gets_pytorchs_error(place, name):
    a = torch.randn(4, 4, device=place)
    with pytest.raises((RuntimeError, IndexError)) as theirs:
        WRONG_CALLS[name](a)
    with twt.enable(), pytest.raises(theirs.type) as ours:
        WRONG_CALLS[name](a)
    assert str(ours.value) == str(theirs.value)


def test_only_a_float_product_earns_a_warning():
    a = torch.ones(3, 3)
    twt.enable()
    for other in (a.long(), a.cfloat()):
        assert (other @ other == 3).all()
    assert (a.to("meta") @ a.to("meta")).shape == (3, 3)
    assert F.conv1d(torch.ones(0, 3, 3), a[..., None]).shape == (0, 3, 3)
    with pytest.warns(twt.UnservedWarning, match="mm stays on PyTorch: an operand is sparse"):
        assert (torch.mm(a.to_sparse(), a) == 3).all()


def test_a_refused_product_is_computed_by_pytorch(monkeypatch):
    def refuse(*_, **__):
        raise tw.UnsupportedError("this chip is too old")

    a = torch.ones(3, 3)
    monkeypatch.setattr(_dispatch, "fill", refuse)
    with twt.enable(), pytest.warns(twt.UnservedWarning, match="too old") as caught:
        assert (a @ a == 3).all()
    assert caught[0].filename == __file__


# ---- warming() ----


def test_pytorch_serves_while_plans_are_made_side_by_side(place, serving, monkeypatch):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ConvTranspose2d(8, 8, 2), nn.Linear(7, 5)).to(place)
    x = torch.randn(2, 3, 8, 8, device=place, requires_grad=True)

    def step():
        y = model(x)
        return y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()])

    expected, explain, go, side_by_side, planned = (
        step(),
        tw.explain,
        threading.Event(),
        threading.Barrier(3),
        [],
    )

    def held_back(operation, *arguments, **options):
        assert go.wait(60)
        side_by_side.wait(60)
        explain(operation, *arguments, **options)
        planned.append(operation)

    monkeypatch.setattr(tw, "explain", held_back)
    before = twt.counts().served
    with twt.enable(), twt.warming():
        try:
            torch.testing.assert_close([step(), step()], [expected, expected])
            assert twt.counts().served == before
        finally:
            go.set()
    assert len(planned) == 9  # three for each layer, once each
    with serving():
        torch.testing.assert_close(step(), expected, atol=1e-4, rtol=1e-4)


def test_warming_serves_what_is_ready():
    deadline = time.monotonic() + 60
    with twt.enable(), twt.warming():
        assert not is_served()
        while not is_served():
            assert time.monotonic() < deadline


def test_warming_blocks_may_end_in_any_order_or_by_an_error():
    twt.enable()
    first, second = twt.warming(), twt.warming()
    for block in (first, second):
        block.__enter__()
    first.__exit__(None, None, None)
    assert not is_served()
    second.__exit__(KeyError, KeyError(), None)
    assert is_served()


@needs_gpu
@pytest.mark.slow
def test_nothing_is_compiled_after_warming(tmp_path, monkeypatch):
    program = """if True:
        import pathlib, sys, torch, tilewright.torch as twt
        from torch import nn
        layers = nn.Conv2d(3, 32, 3, 2), nn.Conv2d(32, 32, 3, groups=32), nn.Flatten(), nn.Linear(5408, 10)
        model = twt.accelerate(nn.Sequential(*layers).to("cuda", torch.bfloat16))
        step = lambda: model(torch.ones(8, 3, 32, 32).to("cuda", torch.bfloat16)).square().sum().backward()
        files = lambda: set(pathlib.Path(sys.argv[1]).rglob("*"))
        with twt.warming():
            step()
        compiled = files()
        step()
        assert len(compiled) > 5 and files() == compiled and twt.counts().served
    """
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
