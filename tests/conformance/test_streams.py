"""Arrays that live on a CUDA device: each framework's stream and allocator, and CUDA graphs."""

import ctypes
import os

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.only("cuda")
DELAY = 100_000_000  # cycles; long enough that work on the wrong stream would run first


def test_a_first_call_under_capture(device, torch):
    def capture():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            return graph, tw.matmul(x, x, epilogue="acc + 0 * 7919")  # no other test has planned this

    x, stream = torch.ones(32, 32, device=device), torch.cuda.Stream(device)
    (graph, y), other = capture(), capture()
    graph.replay()
    assert (y == 32).all()
    del other
    x.fill_(2)
    graph.replay()
    assert (y == 128).all()


def test_scratch_under_capture_belongs_to_the_graph(device, torch):
    a, b = (torch.ones(1001, 1001, dtype=torch.bfloat16, device=device) for _ in range(2))
    assert tw.explain(tw.matmul, a, b, out_dtype="f32").scratch_size > 0
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tw.matmul(a, b, out_dtype="f32")
    bystanders = [torch.zeros(2**21, dtype=torch.uint8, device=device) for _ in range(8)]
    a.fill_(2)
    graph.replay()
    assert (y == 2002).all()
    assert not any(tensor.any() for tensor in bystanders)


def test_the_functions_of_rows_under_capture(device, torch):
    """The row is long enough to need scratch, and the indices change between replays."""
    x, table = (
        torch.zeros(2, 3_000_000, device=device),
        torch.arange(8.0, device=device)[:, None].repeat(1, 4),
    )
    copy, graph = torch.zeros_like(table), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ids = tw.top_k(tw.evaluate("x - mean(x)", {"x": x}), 1)[1][:, 0]
        tw.put(copy, ids, tw.take(table, ids))
    for peak in 3, 5:
        x[:, peak] = peak
        graph.replay()
    assert copy[:, 0].tolist() == [0, 0, 0, 3, 0, 5, 0, 0]


def test_a_graph_outlives_its_plans(device, torch):
    """One product splits k through scratch, and the other has tensor maps on Hopper."""
    a, b = torch.ones(256, 4096, device=device).half(), torch.ones(4096, 256, device=device).half()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ys = [
            tw.matmul(a, b, bias=1, out_dtype="f32", blueprint=keys)
            for keys in (None, "routine=tiled split=4")
        ]
    x = torch.ones(5000 * 64, device=device)
    for stride in range(5000):  # the cache holds 1024
        y = tw.matmul(x.as_strided((2, 64), (64 * stride, 1)), x[:64])
    assert (y == 64).all()
    a.fill_(2)
    graph.replay()
    assert all((y == 8193).all() for y in ys)


def test_a_call_that_waits_is_refused_and_the_capture_goes_on(device, torch, tmp_path):
    w, graph = torch.ones(64, 128, device=device).half(), torch.cuda.CUDAGraph()
    q = tw.quantize(w, "mxfp4")
    with torch.cuda.graph(graph):
        for waits in (lambda: tw.quantize(w, "mxfp4"), lambda: tw.save_quantized(tmp_path / "q", q)):
            with pytest.raises(tw.UnsupportedError, match="captur"):
                waits()
        y = tw.matmul(w, q.T)
    graph.replay()
    assert (y == 128).all()


@pytest.mark.parametrize("quantized", [False, True])
def test_pytorchs_current_stream_is_used_and_not_waited_for(device, torch, quantized):
    x, w = torch.zeros(1, 128, device=device).half(), torch.ones(64, 128, device=device).half()
    w = (tw.quantize(w, "mxfp4") if quantized else w).T
    tw.matmul(x, w), x.fill_(0)  # loading a kernel may wait
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream := torch.cuda.Stream(device)):
        y = torch.empty(1, 64, dtype=x.dtype, device=device)
        torch.cuda._sleep(DELAY)
        x.fill_(2)
        tw.matmul(x, w, out=y)
        assert not stream.query()
        assert (y == 256).all()


def test_another_device_than_the_current_one(device, torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = torch.ones(64, 64, device=device)
    with torch.cuda.device(other := int(x.device.index == 0)):
        y = tw.matmul(x, x)
        assert torch.cuda.current_device() == other
    assert y.device == x.device and (y == 64).all()


def test_a_thread_that_has_never_used_cuda(device, torch):
    from concurrent.futures import ThreadPoolExecutor

    x, y = torch.ones(64, 64, device=device).half(), torch.zeros(64, 64, device=device).half()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(tw.matmul, x, x, out=y).result()
    assert (y == 64).all()


def test_arrays_on_two_devices_are_refused(device, torch):
    x = torch.ones(8, 8, device=device)
    with pytest.raises(ValueError, match=f"b is on the host and the first operand is on {device}"):
        tw.matmul(x, x.cpu())
    with pytest.raises(ValueError, match="only host arrays are copied"):
        tw.matmul(x, x, device="cpu")


def test_scalars_may_be_on_either_side(device, torch):
    x = torch.ones(8, 8, device=device)
    y = tw.matmul(x, x, epilogue="acc * s + t", inputs={"s": torch.tensor(2.0), "t": x[0, 0]})
    assert (y == 17).all()


def test_cupys_current_stream_is_used(device, torch):
    cupy = pytest.importorskip("cupy")
    x, w = cupy.asarray(np.zeros((4, 128), np.float16)), cupy.asarray(np.ones((128, 64), np.float16))
    tw.matmul(x, w)
    with (
        cupy.cuda.Stream(non_blocking=True) as stream,
        torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)),
    ):
        torch.cuda._sleep(DELAY)
        torch.from_dlpack(x).fill_(2)
        y = tw.matmul(x, w)
        assert isinstance(y, cupy.ndarray) and (y.get() == 256).all()


def test_another_frameworks_operand_is_waited_for(device, torch):
    cupy = pytest.importorskip("cupy")
    x, w = cupy.asarray(np.ones((4, 128), np.float16)), torch.zeros(128, 64, device=device).half()
    tw.matmul(x, w)
    torch.cuda.synchronize(device)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(DELAY)
        w.fill_(2)
        assert (tw.matmul(x, w).get() == 256).all()


def test_jax_arrays_are_ready_when_read_and_when_returned(device):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, x: x + 1, x) / 1000)
    w = jax.numpy.ones((1024, 64), "bfloat16")
    for _ in range(2):  # the first round compiles, which hides any race
        y = tw.matmul(slow(jax.numpy.zeros((1024, 1024))).astype("bfloat16"), w)
        assert isinstance(y, jax.Array) and y.devices() == w.devices()
        assert (np.asarray(y, np.float32) == 2048).all()
    assert (np.asarray(tw.dequantize(tw.quantize(w, "mxfp4"))) == 1).all()


def test_a_planned_product_does_not_wait_for_a_busy_stream(device, torch):
    a, b = (torch.ones(1001, 1001, dtype=torch.bfloat16, device=device) for _ in range(2))
    options = {"epilogue": "acc + 0 * 7927", "out": torch.empty(1001, 1001, device=device)}  # a new kernel
    torch.empty(tw.explain(tw.matmul, a, b, **options).scratch_size, dtype=torch.uint8, device=device)
    with torch.cuda.device(device):
        torch.cuda._sleep(20 * DELAY)
        slept = torch.cuda.Event()
        slept.record()
        y = tw.matmul(a, b, **options)
        assert not slept.query()
    assert (y == 1001).all()


@pytest.fixture
def green_stream(device, torch):
    """Of a green context whose 16 SMs may lie anywhere, so that it cannot run large clusters."""
    cuda, index = ctypes.CDLL("libcuda.so.1"), torch.device(device).index
    if torch.cuda.get_device_capability(index) != (9, 0) or not hasattr(cuda, "cuGreenCtxStreamCreate"):
        pytest.skip("needs sm_90, and a driver for CUDA 12.5 or later")
    torch.zeros(1, device=device)  # makes the primary context
    sms = ignore_coscheduling = default_stream = non_blocking = 1
    whole, part = (ctypes.create_string_buffer(4096) for _ in range(2))
    description, context, stream = (ctypes.c_void_p() for _ in range(3))
    one = ctypes.byref(ctypes.c_uint(1))
    assert cuda.cuDeviceGetDevResource(index, whole, sms) == 0
    assert cuda.cuDevSmResourceSplitByCount(part, one, whole, None, ignore_coscheduling, 16) == 0
    assert cuda.cuDevResourceGenerateDesc(ctypes.byref(description), part, 1) == 0
    assert cuda.cuGreenCtxCreate(ctypes.byref(context), description, index, default_stream) == 0
    assert cuda.cuGreenCtxStreamCreate(ctypes.byref(stream), context, non_blocking, 0) == 0
    return torch.cuda.ExternalStream(stream.value, device)  # never destroyed: PyTorch's allocator keeps it


@pytest.mark.parametrize("batch_invariant", [False, True])
@pytest.mark.parametrize("m, n, k", [(16, 128, 16384), (4, 1024, 8192), (2048, 4096, 1024)])
def test_a_green_contexts_stream(device, torch, green_stream, m, n, k, batch_invariant):
    a, b = (torch.randint(-2, 3, shape, device=device).bfloat16() for shape in [(m, k), (k, n)])
    want, ys = (a.double() @ b.double()).float(), torch.zeros(3, m, n, device=device)
    torch.cuda.synchronize(device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(green_stream):
        tw.matmul(a, b, out=ys[0], batch_invariant=batch_invariant)
        with torch.cuda.graph(graph, stream=green_stream):
            tw.matmul(a, b, out=ys[1], batch_invariant=batch_invariant)
        graph.replay()
    green_stream.synchronize()
    tw.matmul(a, b, out=ys[2], batch_invariant=batch_invariant)
    assert (ys == want).all()


def test_a_green_context_refuses_forced_clusters_and_other_streams_do_not(device, torch, green_stream):
    a, b = torch.ones(16, 16384, device=device).half(), torch.ones(16384, 128, device=device).half()
    torch.cuda.synchronize(device)
    with torch.cuda.stream(green_stream), pytest.raises(ValueError, match="forces clusters of 8 blocks"):
        tw.matmul(a, b, blueprint="routine=skinny cluster=8")
    assert (tw.matmul(a, b, blueprint="routine=skinny cluster=8") == 16384).all()
