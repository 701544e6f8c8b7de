"""`tilewright check`, which must pass a sound device and fail an unsound one."""

import os
import re
import subprocess

import pytest

import tilewright as tw
from test_command import COMMAND


def check(*words, **environment):
    return subprocess.run(
        [COMMAND, "check", *words], env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("sim:sm_90", marks=pytest.mark.slow)])
def test_a_sound_device_passes_on_every_routine(device):
    done = check("--device", device)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"tilewright {tw.__version__} on Linux")
    assert f"{device}: {tw.Device(device).description}\n  driver: " in done.stdout
    assert done.stdout.count("  right ") == 30 and done.stdout.endswith(" 0 failed, 0 skipped\n")
    gpu = ["tiled tile=fma", "tiled tile=mma", "direct tile=fma", "direct tile=mma", "specialized", "skinny"]
    gpu += ["few_rows", "routine=rows", "routine=attention", "hopper_attention"]
    for routine in ["kernel=f32_", "_dot_", "_lanes_", "_groups_"] if device == "cpu" else gpu:
        assert routine in done.stdout


@pytest.mark.slow
def test_a_compiler_that_gets_one_thread_wrong_is_caught(tmp_path):
    """The fault is in multiply-adds of floats, so products of integers and the rows are still right."""
    (tmp_path / "fault.h").write_text(
        "#include <math.h>\n#define fmaf(a, b, c) ((a) * (b) + (c) + (thread_id() == 0))\n"
    )
    done = check(
        "--device=sim:generic",
        TILEWRIGHT_SIM_CC=f"cc -Og -include {tmp_path}/fault.h",
        TILEWRIGHT_CACHE_DIR=str(tmp_path),
    )
    assert done.returncode == 1 and "bug report" in done.stderr
    report = (
        r"FAILED f32: \d+ of 3500 elements are wrong; number 0 has the bits 0x\w+, and not .*\n"
        r" +a +f32 70x96, strides 96, 1\n +b +f32 96x50, .*\n +out +f32 70x50, .*\n +blueprint routine=tiled"
    )
    assert re.search(report, done.stdout), done.stdout
    assert re.findall(r"  right  (.*?)  ", done.stdout) == [
        "i8",
        "u8 by i8, fused",
        "i16",
        "rows, two reductions",
    ]
    assert "skipped f64" in done.stdout


def test_a_kernel_that_does_not_compile_is_a_failure(tmp_path):
    done = check("--device=sim:generic", TILEWRIGHT_SIM_CC="false", TILEWRIGHT_CACHE_DIR=str(tmp_path))
    assert done.returncode == 1 and done.stdout.endswith("0 right, 29 failed, 1 skipped\n")


@pytest.mark.parametrize(
    "words, says",
    [
        (["cpu"], "--device NAME"),
        (["--device"], "--device NAME"),
        (["--device=cpu", "--time"], "nothing else"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--device", "offline:sm_90"], "offline:sm_90"),
    ],
)
def test_refusals(words, says):
    done = check(*words)
    assert (done.returncode, done.stdout) == (1, "") and says in done.stderr
