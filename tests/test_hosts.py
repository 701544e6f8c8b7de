"""What a host program may do round a call: give it a small stack, fork, or compile on several threads.

A failure is a crash or a hang, so each test has a process of its own."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import tilewright as tw

device = sys.argv[1]
ones = np.ones((2, 2), np.float32)

def on_small_stack(work):
    done = []
    threading.stack_size(64 << 10)
    thread = threading.Thread(target=lambda: done.append(work()))
    thread.start()
    thread.join()
    assert done

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        work()
        assert (tw.matmul(np.ones((300, 300), np.float32), np.ones((300, 300), np.float32)) == 300).all()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def works(**options):
    try:
        assert (tw.matmul(ones, ones, device=device, **options) == 2).all()
    except tw.NoDeviceError as error:
        assert "forked" in str(error), error
        return False
    return True
"""


@pytest.fixture
def run(tmp_path):
    """With an empty cache, so that first calls compile."""

    def run(code, device, **environment):
        environment = os.environ | {"TILEWRIGHT_CACHE_DIR": str(tmp_path)} | environment
        subprocess.run(
            [sys.executable, "-c", PRELUDE + code, device], env=environment, check=True, timeout=300
        )

    return run


def test_a_first_product_needs_only_64_kib_of_stack(run, device, tmp_path):
    code = """
def work():
    tw.devices()
    deep = "abs(" * 98 + "acc - 3" + ")" * 98
    assert (tw.matmul(ones, ones, epilogue=deep, device=device) == 1).all()
    assert tw.explain(tw.matmul, ones, ones, epilogue=deep, device=device).candidates

on_small_stack(work)
"""
    run(code, device, POCL_CACHE_DIR=str(tmp_path / "pocl"))


def test_nvrtc_needs_only_64_kib_of_stack(run):
    code = """
deep = "(1 + " * 98 + "acc" + ")" * 98
on_small_stack(lambda: tw.explain(tw.matmul, ones, ones, epilogue=deep, device=device).source)
"""
    run(code, "offline:sm_90")


EVERY_KIND_OF_CALL = """
def work():
    x = np.ones((64, 256), np.float32)
    inputs = {f"x{i}": np.ones(64, np.float32) for i in range(32)}
    if device.startswith("webgpu"):  # which may bind only 8 buffers
        inputs = dict.fromkeys(inputs, 1.0) | {"x0": inputs["x0"]}
    epilogue = "+".join(["acc", *inputs])
    y = tw.matmul(x, x.T, prologue_a="2 * a", epilogue=epilogue, inputs=inputs, device=device)
    assert (y == 544).all()
    image, taps = np.ones((1, 8, 9, 9), np.float32), np.ones((8, 1, 3, 3), np.float32)
    assert (tw.conv(image, taps, groups=8, device=device) == 9).all()
    weights = tw.quantize(x, "mxfp8", device=device)
    assert (tw.dequantize(weights, device=device) == 1).all()
    assert (tw.matmul(x, weights.T, device=device) == 256).all()
    assert np.allclose(tw.matmul(x, tw.quantize(x, "q4g128").T, precision="fast", device=device), 256, 0.01)
    deep = "abs(" * 90 + "sum(x0)" + ")" * 90
    assert tw.evaluate(deep, inputs, expression2="+".join(inputs), device=device)[0] == 64
    ids = tw.top_k(x, 64, device=device)[1]
    assert (tw.put(0 * x, ids[0], tw.take(weights, ids[0], device=device), device=device) == 1).all()
    tw.tune(tw.evaluate, "x / sum(x)", {"x": x}, device=device, seconds=0.01)
    tw.tune(tw.matmul, ones, ones, device=device, seconds=0.01)
    assert works() and "tuning results: 2" in tw.describe_cache()
    tw.clear_cache()
    try:
        tw.matmul(ones, ones, epilogue="abs(" * 1000, device=device)
    except ValueError as error:
        assert "deep" in str(error), error
    else:
        assert False
    if device != "cpu":
        source = "FN void f(SHARED u8 *shared, tensor y) { store_f32(y, 0, 7); }"
        assert tw.kernel(source, "f", threads=1)(out=np.zeros(1, np.float32), blocks=1, device=device) == 7

on_small_stack(work)
"""


def test_every_kind_of_call_on_the_cpu_needs_only_64_kib_of_stack(run):
    run(EVERY_KIND_OF_CALL, "cpu")


@pytest.mark.slow
@pytest.mark.only("driver", "sim:sm_90")
def test_every_kind_of_call_on_a_gpu_needs_only_64_kib_of_stack(run, device):
    run(EVERY_KIND_OF_CALL, device)


def test_a_child_is_refused_only_the_drivers_that_its_parent_started(run, device):
    code = """
def in_first_child():
    assert works()

def in_later_child():
    has_driver = device.startswith(("cuda", "vulkan", "opencl", "webgpu"))
    assert works() == works(epilogue="min(acc, 5)") == (not has_driver)
    assert "cpu" in tw.devices()

in_child(in_first_child)
tw.devices()
in_child(in_later_child)
assert works()
in_child(in_later_child)
assert works()
"""
    run(code, device)


def test_a_fork_during_a_compile_leaves_the_child_its_cpu(run, tmp_path):
    """The simulator's compiler says that it has begun, and waits to be told to go on."""
    compiler, begun, go = tmp_path / "cc", tmp_path / "begun", tmp_path / "go"
    compiler.write_text(
        f"#!/bin/sh\ntouch '{begun}'\nuntil [ -e '{go}' ]; do sleep 0.01; done\nexec cc \"$@\"\n"
    )
    compiler.chmod(0o700)
    code = f"""
def is_refused():
    assert not works()

thread = threading.Thread(target=works)
thread.start()
try:
    while not os.path.exists({str(begun)!r}):
        time.sleep(0.01)
    in_child(is_refused)
finally:
    open({str(go)!r}, "w").close()
thread.join()
assert works()
"""
    run(code, "sim:sm_80", TILEWRIGHT_SIM_CC=str(compiler))


def test_pythons_threads_compile_side_by_side(run, tmp_path):
    """Each run of the simulator's compiler waits until two have begun."""
    compiler, begun = tmp_path / "cc", tmp_path / "begun"
    wait = f"until [ $(wc -l <'{begun}') -ge 2 ]; do sleep 0.01; done"
    compiler.write_text(f"#!/bin/sh\necho >>'{begun}'\n{wait}\nexec cc \"$@\"\n")
    compiler.chmod(0o700)
    code = """
from concurrent.futures import ThreadPoolExecutor

def plan(number):
    return tw.explain(tw.matmul, ones, ones, epilogue=f"acc + {number}", device=device).source

first, second, again, _ = ThreadPoolExecutor(4).map(plan, [1, 2, 1, 2])
assert first == again != second
"""
    run(code, "sim:sm_80", TILEWRIGHT_SIM_CC=str(compiler))
    assert begun.read_text().count("\n") == 2 * 2  # each kernel is preprocessed, and then compiled
