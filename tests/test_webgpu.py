"""What only WebGPU makes hard: memory that is words in bindings, and its limits."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.only("webgpu")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_narrow_store_spares_its_neighbours(device: str, dtype: type) -> None:
    """Neighbours are written by different blocks, and every third element by none."""
    source = """FN void run(SHARED u8 *shared, tensor y) {
        const int i = thread_id() * block_count(0) + block_id(0);
        shared[thread_id()] = i;
        sync_block();
        if (i % 3) store_i64(y, i, shared[thread_id()]);
    }"""
    y = np.full(64 * 501, np.iinfo(dtype).max, dtype)
    i = np.arange(y.size)
    wanted = np.where(i % 3, i % 256, y)
    tw.kernel(source, "run", threads=64, shared_bytes=64)(out=y, blocks=501, device=device)
    assert np.array_equal(y, wanted)


def test_tensors_may_share_a_buffer_in_any_way(device: str) -> None:
    """Each has its own width, so each way of sharing binds another type."""
    source = """FN void run(SHARED u8 *shared, tensor a, tensor b, tensor y) {
        const u32x4 quad = *(GLOBAL u32x4 *)a.data;
        u32x2 pair;
        pair.x = quad.x + 10 * quad.w, pair.y = ((GLOBAL u16 *)b.data)[6];
        *(GLOBAL u32x2 *)y.data = pair;
    }"""
    run = tw.kernel(source, "run", threads=1)
    for a, b, y in [(0, 1, 2), (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 0, 0)]:
        buffers = [tw.to_device(np.arange(12, dtype=np.uint32) + 100 * i, device) for i in range(3)]
        run(buffers[a][:4], buffers[b][4:8], out=buffers[y][8:10], blocks=1)
        assert buffers[y].numpy()[8:].tolist() == [1100 * a + 30, 100 * b + 7, 100 * y + 10, 100 * y + 11]


def test_a_pointer_may_choose_its_tensor_at_run_time_and_pass_through_memory(device: str) -> None:
    source = """FN void run(SHARED u8 *shared, tensor a, tensor b, tensor y, tensor z) {
        const int t = thread_id();
        SHARED u64 *places = (SHARED u64 *)shared;
        places[t] = (u64)(t % 2 ? a.data : b.data) + 4 * t;
        sync_block();
        ((GLOBAL i32 *)(t < 2 ? y.data : z.data))[t % 2] = *(GLOBAL i32 *)places[3 - t];
    }"""
    a, (y, z) = np.arange(4, dtype=np.int32), (np.zeros(2, np.int32), np.zeros(2, np.int32))
    tw.kernel(source, "run", threads=4, shared_bytes=32)(a, a + 10, out=(y, z), blocks=1, device=device)
    assert [*y, *z] == [3, 12, 1, 10]


def test_a_stray_access_ends_nothing(device: str) -> None:
    source = """FN void run(SHARED u8 *shared, tensor y) {
        const i64 far = load_i64(y, 1);
        ((SHARED i32 *)shared)[far] = 1;
        sync_block();
        store_i64(y, far, ((SHARED i32 *)shared)[far / 2] + load_i64(y, far / 2));
        store_i64(y, 0, 7);
    }"""
    y = np.array([0, 1 << 26], np.int32)
    tw.kernel(source, "run", threads=1, shared_bytes=16)(out=y, blocks=1, device=device)
    assert y[0] == 7


@pytest.mark.parametrize(
    "body, words",
    [
        ("*(GLOBAL u8 *)load_i64(y, 0) = 1;", "must come from one of the kernel's tensors"),
        ("if (load_i64(y, 0)) return; " * 125 + "store_i64(y, 0, 1);", "the limit in WGSL is 124"),
    ],
    ids=["address", "nesting"],
)
def test_what_wgsl_lacks_is_refused(device: str, body: str, words: str) -> None:
    run = tw.kernel(f"FN void run(SHARED u8 *shared, tensor y) {{ {body} }}", "run", threads=1)
    with pytest.raises(tw.CompileError, match=words):
        run(out=np.zeros(1, np.int64), blocks=1, device=device)


def test_the_deepest_nesting_runs(device: str) -> None:
    body = "if (load_i64(y, 0)) return; " * 124 + "store_i64(t ? y : z, 0, 1);"
    source = f"FN void run(SHARED u8 *shared, tensor y, tensor z) {{ const int t = thread_id(); {body} }}"
    y, z = np.zeros(1, np.int64), np.zeros(1, np.int64)
    tw.kernel(source, "run", threads=1)(out=(y, z), blocks=1, device=device)
    assert (y[0], z[0]) == (0, 1)


AT_THE_DEFAULT_LIMITS = """
import sys, numpy as np, pytest, tilewright as tw

def add(inputs, blocks=1, **block):
    parameters = "".join(f"tensor x{i}, " for i in range(len(inputs)))
    total = "".join(f" + load_f32(x{i}, 0)" for i in range(len(inputs)))
    source = f"FN void run(SHARED u8 *shared, {parameters}tensor y) {{ store_f32(y, 0, 0{total}); }}"
    y = tw.to_device(np.zeros(1, np.float32), sys.argv[1])
    tw.kernel(source, "run", **{"threads": 1} | block)(*inputs, out=y, blocks=blocks)
    return y.numpy()[0]

ones = [tw.to_device(np.ones(9, np.float32), sys.argv[1]) for _ in range(8)]
assert add(ones[:7], threads=256, shared_bytes=16384) == 7
assert add([ones[0][i:] for i in range(9)]) == 9
for words, call in {
    "9 buffers, and the maxStorageBuffersPerShaderStage of .* is 8": lambda: add(ones),
    "257.*256": lambda: add([], threads=257),
    "16385.*16384": lambda: add([], shared_bytes=16385),
    "65536.*65535": lambda: add([], blocks=(1, 65536)),
    "BufferBindingSize.* 134217728": lambda: tw.to_device(np.empty(2**27 + 1, np.uint8), sys.argv[1]),
}.items():
    with pytest.raises(Exception, match=words):
        call()
assert add(ones[:1]) == 1
"""


def run_at_the_default_limits(code: str, device: str) -> None:
    """The code is not in the command, since conftest.py skips a test whose error names a limit."""
    environment = os.environ | {"TILEWRIGHT_WEBGPU_LIMITS": "default"}
    subprocess.run([sys.executable, "-", device], input=code, text=True, env=environment, check=True)


def test_each_default_limit_is_reached_and_then_named(device: str) -> None:
    run_at_the_default_limits(AT_THE_DEFAULT_LIMITS, device)


PAST_A_LIMIT_IN_THE_LAST_KERNEL = """
import sys, numpy as np, pytest, tilewright as tw

def full(value, shape=(1, 1, 8, 16), dtype=np.float32):
    return tw.to_device(np.full(shape, value, dtype), sys.argv[1])

k, v = full(7, (2, 1, 8, 16)), full(7, (2, 1, 8, 16))
given, out = (full(1), full(0), k[:1], v[:1], full(1), full(4, (1, 1, 8))), (full(7), k[1:], v[1:])
lengths = {name: full(8, 1, np.int32) for name in ("q_lengths", "k_lengths")}
with pytest.raises(Exception, match="9 buffers, and the maxStorageBuffersPerShaderStage"):
    tw.attention_backward(*given, **lengths, out=out)
assert all((each.numpy() == 7).all() for each in out)
tw.attention_backward(*given, out=out)
assert all((each.numpy() != 7).all() for each in out)
"""


def test_a_call_is_refused_before_any_of_its_kernels_runs(device: str) -> None:
    """dk and dv lie in the buffers of k and v. So their kernel has 8, and the later one for dq has 9."""
    run_at_the_default_limits(PAST_A_LIMIT_IN_THE_LAST_KERNEL, device)


def test_finding_it_without_a_desktop_prints_nothing(device: str) -> None:
    environment = {k: v for k, v in os.environ.items() if k not in ("XDG_RUNTIME_DIR", "NODEVICE_SELECT")}
    code = f"import tilewright as tw; tw.Device('{device}').synchronize()"
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True)
    assert done.stdout + done.stderr == b""
