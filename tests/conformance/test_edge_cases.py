"""Kinds of input that have broken other libraries. Those of convolutions and streams are with their own."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from harness import (
    COLUMNS,
    PACKED,
    ROWS,
    Case,
    Layout,
    assert_same,
    exact_product,
    is_emulated,
    operands,
    place,
    poisoned,
    product,
    small_integers,
)
from tilewright._buffers import Buffer, Window


@pytest.mark.parametrize(
    "shape, strides",
    [((2, 1, 1), (2**31, 1, 1)), ((2, 64, 64), (2**31, 64, 1)), ((1, 64, 64), (0, 2**25 + 2**20, 1))],
)
def test_offsets_beyond_32_bits(device, rng, shape, strides):
    """The three tensors are interleaved in 4 GiB, of which only their own rows are ever touched."""
    size = 2 * int(np.dot(np.subtract(shape, 1), strides) + 1) + 2**16
    try:
        buffer = Buffer(device, size)
    except MemoryError as error:
        pytest.skip(str(error))
    windows = [Window(shape, "f16", strides, buffer=buffer, offset=i * 2**14) for i in range(3)]

    def rows(window):
        return [(at, window.offset + 2 * int(np.dot(at, strides[:2]))) for at in np.ndindex(shape[:2])]

    def write(window, values):
        for at, offset in rows(window):
            buffer.write(values[at].view(np.uint8), offset)

    a, b = (small_integers(rng, shape, "f16") for _ in range(2))
    write(windows[0], a)
    write(windows[1], b)
    for blueprint in Case(tw.matmul, *windows[:2], out=windows[2]).every_routine(device):
        write(windows[2], np.full_like(a, np.nan))
        tw.matmul(*windows[:2], out=windows[2], device=device, blueprint=blueprint)
        got = [buffer.read(2 * shape[2], offset).view(np.float16) for _, offset in rows(windows[2])]
        assert_same(np.reshape(got, shape), exact_product(a, b), note=blueprint)


@pytest.mark.parametrize("kind", ["f32", "bf16"])
def test_k_of_zero_gives_zeros_and_the_epilogue_still_applies(device, rng, kind):
    a, b = operands(rng, 2, 3, 0, kind, batch=(3,))
    product(a, b).check_every_routine(device)
    bias = place(np.float32([1, 2, 3]))
    product(a, b, bias=bias, epilogue_oracle=lambda acc: acc + bias).check_every_routine(device)


@pytest.mark.parametrize(
    "kind, options", [("f16", {"prologue_a": "a + 1"}), ("f32", {"prologue_b": "b + 1"}), ("ue8m0", {})]
)
def test_k_of_zero_with_operands_that_would_be_copied(device, rng, kind, options):
    product(*operands(rng, 5, 7, 0, kind), "f32", **options).check(device)


@pytest.mark.parametrize("kind", ["f32", "f16"])
def test_more_than_65535_batches(device, kind):
    batches, side = 65537, 1 if is_emulated(device) else 16
    a = poisoned((batches, side, 8), kind)
    a[...] = (np.arange(batches) % 2039)[:, None, None]
    b = poisoned((batches, 8, side), kind, COLUMNS)
    b[...] = 1
    case = Case(tw.matmul, a, b, out=poisoned((batches, side, side), "f32", PACKED), want=8 * a[:, :1, :1])
    if not is_emulated(device):
        case.check_every_routine(device)
    elif device.startswith("sim"):
        pytest.skip("the simulator would take minutes over so many blocks")
    else:
        case.check(device)


@pytest.mark.parametrize("shifted", ["a", "b", "bias", "out"])
def test_a_misaligned_pointer(device, shifted):
    layouts = {name: Layout(shift=name == shifted) for name in ("a", "b", "bias", "out")}
    a, b = (
        place(np.ones((8, 64), np.float16), layouts["a"]),
        place(np.ones((64, 64), np.float16), layouts["b"]),
    )
    bias = place(np.arange(1, 65, dtype=np.float16), layouts["bias"])
    out = poisoned((8, 64), "f16", layouts["out"])
    Case(tw.matmul, a, b, bias=bias, out=out, want=65 + np.arange(64)).check_every_routine(device)


def test_an_operand_broadcast_from_one_element(device):
    a, b = place(np.ones((2, 4))), np.broadcast_to(place(np.ones(1)), (4, 1))
    Case(tw.matmul, a, b, out=poisoned((2, 1), "f64"), want=4).check_every_routine(device)


@pytest.mark.parametrize("a_shape, b_shape", [((1, 64), (64, 1)), ((72, 1), (1, 80))])
def test_a_stride_of_zero_on_each_axis(device, rng, a_shape, b_shape):
    a = np.broadcast_to(place(small_integers(rng, a_shape, "bf16")), (72, 64))
    b = np.broadcast_to(place(small_integers(rng, b_shape, "bf16")), (64, 80))
    product(a, b).check_every_routine(device)


def test_rows_that_overlap_one_another(device, rng):
    a = np.lib.stride_tricks.sliding_window_view(place(small_integers(rng, 640, "f16")), 64)[::8]
    product(a, place(small_integers(rng, (64, 80), "f16"))).check_every_routine(device)


@pytest.mark.parametrize("side", [1, 256])
def test_f32_is_not_silently_tf32(device, side):
    a, b = place(np.full((side, side), 1024.5, np.float32)), place(np.eye(side, dtype=np.float32))
    product(a, b).check_every_routine(device)


@pytest.mark.parametrize("m, n, k, want", [(1, 1, 2, 64770), (64, 64, 64, 2072640)])
def test_products_of_bytes_do_not_saturate(device, m, n, k, want):
    a, b = place(np.full((m, k), 255, np.uint8)), place(np.full((k, n), 127, np.int8), COLUMNS)
    Case(tw.matmul, a, b, out=poisoned((m, n), "i32"), want=want).check_every_routine(device)


@pytest.mark.parametrize("kind, corner, side", [("f64", 4, 12), ("bf16", 64, 200)])
@pytest.mark.parametrize("layout", [ROWS, COLUMNS], ids=["rows", "columns"])
def test_interleaved_blocks_of_one_matrix(device, rng, kind, corner, side, layout):
    matrix = place(small_integers(rng, (side, side), kind), layout)
    a, b, out = matrix[corner:, :corner], matrix[:corner, corner:], matrix[corner:, corner:]
    Case(
        tw.matmul, a, b, out=out, c=out, epilogue="c - acc", want=out - exact_product(a, b)
    ).check_every_routine(device)


def test_host_arrays_are_copied_there_and_back(device, rng):
    a, b = operands(rng, 72, 80, 64, "f16", [Layout(flips=(0,)), COLUMNS])
    whole = np.zeros((72, 160), np.float16)
    assert tw.matmul(a, b, out=whole[:, ::2], device=device).base is whole
    assert_same(whole[:, ::2], exact_product(a, b))
    assert not whole[:, 1::2].any()


def test_an_output_that_overlaps_an_operand_gets_the_right_result(device, rng):
    a, b = operands(rng, 72, 72, 72, "f32")
    want = exact_product(a, b)
    assert_same(tw.matmul(a, b, out=a, device=device), want)


def start(code, **environment):
    """A new process that runs `code`. A variable given as None is unset."""
    environment = {name: value for name, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", f"import os, numpy as np, tilewright as tw\n{code}"]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        log = process.communicate(timeout=200)[1]
    finally:
        process.kill()
    assert process.returncode == 0, log
    return log


def test_fork_leaves_a_working_pool_on_both_sides():
    code = """
import signal
x = np.ones((512, 512))
works = lambda: bool((tw.matmul(x, x) == 512).all())
assert works()
if (child := os.fork()) == 0:
    signal.alarm(100)
    os._exit(not works())
assert works() and os.waitpid(child, 0)[1] == 0
"""
    finish(start(code, TILEWRIGHT_NUM_THREADS="4"))


@pytest.mark.only("cuda", "opencl", "sim:sm_90")
def test_the_kernel_cache_under_races_damage_and_no_home(device, tmp_path):
    def run(processes=1, **environment):
        """How many kernels were compiled."""
        code = (
            f"x = np.ones((128, 128), np.float16)\nassert (tw.matmul(x, x, device='{device}') == 128).all()"
        )
        environment = {"TILEWRIGHT_CACHE_DIR": str(tmp_path), "TILEWRIGHT_LOG": "1"} | environment
        logs = [finish(process) for process in [start(code, **environment) for _ in range(processes)]]
        return sum(line.startswith("compile") for log in logs for line in log.splitlines())

    assert run(8) > 0
    assert run() == 0
    for entry in tmp_path.glob("*.kernel"):
        os.truncate(entry, entry.stat().st_size // 2)
    assert run() > 0
    assert run() == 0
    (tmp_path / "file").touch()
    assert run(TILEWRIGHT_CACHE_DIR=str(tmp_path / "file" / "unwritable")) > 0
    assert run(TILEWRIGHT_CACHE_DIR=None, XDG_CACHE_HOME=None, HOME=None) > 0
