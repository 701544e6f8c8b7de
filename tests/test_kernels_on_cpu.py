"""What is particular to users' kernels on the CPU. The other tests of kernels run there too."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw


@pytest.fixture(params=[1, 3])
def threads(request):
    tw.set_threads(request.param)
    yield request.param
    tw.set_threads(0)


def run(code, tmp_path, **environment):
    start = (
        f"import os, runpy, numpy as np, tilewright as tw; globals().update(runpy.run_path({__file__!r}))\n"
    )
    environment = os.environ | {"TILEWRIGHT_CACHE_DIR": str(tmp_path)} | environment
    subprocess.run([sys.executable, "-c", start + code], env=environment, check=True, timeout=120)


REVERSE = """FN void reverse(SHARED u8 *shared, tensor y) {
    SHARED int *slots = (SHARED int *)shared;
    const int block = (block_id(2) * block_count(1) + block_id(1)) * block_count(0) + block_id(0);
    slots[thread_id()] = block * THREADS + thread_id();
    sync_block();
    atomic_add_u32((GLOBAL u32 *)y.data + block * THREADS + thread_id(), slots[THREADS - 1 - thread_id()]);
}"""


def check_reversal(size=1024, blocks=(3, 1, 1)):
    reverse = tw.kernel(REVERSE, "reverse", threads=size, shared_bytes=4 * size)
    y = reverse(out=np.zeros((np.prod(blocks), size), np.uint32), blocks=blocks)
    np.testing.assert_array_equal(y[:, ::-1].ravel(), np.arange(y.size))


def test_every_block_runs_once(threads):
    for size, blocks in [(33, (7, 13, 11)), (1024, (5, 1, 2)), (1, (1, 1000, 1)), (33, (1, 1, 1))]:
        check_reversal(size, blocks)


def test_atomics_hold_across_threads_and_in_place(threads):
    source = """FN void tally(SHARED u8 *shared, tensor counts, tensor total, tensor address) {
        atomic_add((GLOBAL i32 *)counts.data, 1);
        atomic_max((GLOBAL i32 *)counts.data + 1, block_id(0));
        atomic_add((GLOBAL f32 *)total.data, 1.0f);
        if (block_id(0) == 0) store_i64(address, 0, (i64)total.data);
    }"""
    out = np.zeros(2, np.int32), np.zeros(1, np.float32), np.zeros(1, np.int64)
    counts, total, address = tw.kernel(source, "tally", threads=50)(out=out, blocks=20000)
    assert [*counts, *total, *address] == [10**6, 19999, 10**6, total.ctypes.data]


# Threads from `first` to `last` do the first thing and the rest do the second: 0 is nothing.
DIVERGE = """FN void diverge(SHARED u8 *shared, scalar first, scalar last, scalar theirs,
                             scalar others, tensor y) {
    const bool is_among = thread_id() >= scalar_i64(first) && thread_id() <= scalar_i64(last);
    const i64 action = block_id(0) != 5 ? 0 : is_among ? scalar_i64(theirs) : scalar_i64(others);
    if (action == 1) sync_block();
    store_i64(y, block_id(0) * THREADS + thread_id(), action == 2 ? plane_sum(1) : 1);
}"""


@pytest.mark.parametrize(
    "arguments, words",
    [
        ((0, 0, 1, 0), "thread 1 has returned while thread 0 waits in sync_block"),
        ((0, 0, 0, 1), "thread 1 waits in sync_block while thread 0 has returned"),
        ((32, 63, 0, 1), "thread 32 has returned while thread 0 waits in sync_block"),
        ((64, 79, 1, 0), "thread 64 waits in sync_block while thread 0 has returned"),
        ((79, 79, 0, 2), "thread 79 has returned while thread 64 waits for its plane"),
        ((40, 41, 2, 1), "thread 40 waits for its plane while thread 32 waits in sync_block"),
    ],
)
def test_threads_that_cannot_meet_are_an_error(threads, arguments, words):
    diverge, y = tw.kernel(DIVERGE, "diverge", threads=80), np.zeros((9, 80), np.int32)
    with pytest.raises(tw.DeviceError, match=f"in block 5, 0, 0, {words}"):
        diverge(*arguments, out=y, blocks=9)
    for first, last in (0, 31), (32, 63), (64, 79):  # a whole plane may go its own way
        want = np.ones_like(y)
        want[5, first : last + 1] = last + 1 - first
        np.testing.assert_array_equal(diverge(first, last, 2, 0, out=y, blocks=9), want)


def test_a_handler_may_launch_and_then_end_a_long_launch(threads):
    source = "FN void spin(SHARED u8 *shared, tensor y) { atomic_add((GLOBAL i32 *)y.data, block_sum(0)); }"
    spin, y, calls = tw.kernel(source, "spin", threads=64), np.zeros(1, np.int32), []
    spin(out=y, blocks=1)
    check_reversal()

    def handler(*_):
        calls.append(check_reversal())
        if len(calls) == 2:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            spin(out=y, blocks=(2**31 - 1, 65535, 65535))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    check_reversal()


def test_a_child_of_fork_launches_and_compiles(tmp_path):
    code = """
check_reversal()
if (child := os.fork()) == 0:
    check_reversal(), check_reversal(33)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    run(code, tmp_path, TILEWRIGHT_NUM_THREADS="3")


def test_launching_and_tuning_need_only_64_kib_of_stack(tmp_path):
    code = """
import concurrent.futures, threading
threading.stack_size(64 << 10)
reverse = tw.kernel(REVERSE, "reverse", threads=33, shared_bytes=132)
with concurrent.futures.ThreadPoolExecutor(1) as thread:
    thread.submit(tw.tune, reverse, out=np.zeros((3, 33), np.uint32), blocks=3).result()
    thread.submit(check_reversal, 33).result()
"""
    run(code, tmp_path)


def test_no_room_for_stacks_is_an_error(tmp_path):
    code = """
import resource
check_reversal(33)
tw.kernel(REVERSE, "reverse", threads=1024, shared_bytes=4096)(out=np.zeros((3, 1024), np.uint32), blocks=0)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
limits = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (used + (64 << 20), limits[1]))
with pytest.raises(MemoryError, match="the stacks of a block's threads"):
    check_reversal()
check_reversal(33)
"""
    run(code, tmp_path, TILEWRIGHT_NUM_THREADS="1")


def test_without_a_compiler_only_cached_kernels_run(tmp_path):
    run("check_reversal(33)", tmp_path)
    code = """
check_reversal(33)
with pytest.raises(tw.NoDeviceError, match="a kernel on cpu needs a C compiler.*TILEWRIGHT_CC"):
    check_reversal(34)
"""
    run(code, tmp_path, PATH=str(tmp_path))


@pytest.mark.parametrize("compiler, isa", [("cc", "portable"), ("clang", "")])
def test_other_compilers_and_instruction_sets_and_a_frame_too_large(tmp_path, compiler, isa):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    code = """
check_reversal(33)
source = '''FN void f(SHARED u8 *shared, tensor y) {
    f32 own[SIZE];
    for (int i = 0; i < SIZE; i++) own[i] = tanhf(i + load_f32(y, i % 2));
    sync_block();
    store_f32(y, 2 + thread_id(), plane_sum(own[load_i64(y, 0)]));
}'''
y = tw.kernel(source, "f", threads=2, constants={"SIZE": 30000})(out=np.ones(4, np.float32), blocks=1)
np.testing.assert_allclose(y[2:], 2 * np.tanh(2), rtol=1e-6)
with pytest.raises(tw.CompileError, match="variables are too large"):
    tw.kernel(source, "f", threads=2, constants={"SIZE": 40000})(out=y, blocks=1)
copying = '''typedef struct { f32 own[30000]; } big;
FN void pick(big copy, tensor y) { __asm__ volatile("" : : "r"(&copy) : "memory"); }
FN void f(SHARED u8 *shared, tensor y) {
    big first = {{1}};
    __asm__ volatile("" : : "r"(&first) : "memory");
    pick(first, y);
}'''
with pytest.raises(tw.CompileError, match="frame size"):
    tw.kernel(copying, "f", threads=2)(out=y, blocks=1)
"""
    run(code, tmp_path, TILEWRIGHT_CC=f"{compiler} -O3", TILEWRIGHT_ISA=isa)
