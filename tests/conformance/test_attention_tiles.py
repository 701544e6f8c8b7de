"""The keys of the portable routine for attention, and the paths that its defaults seldom take."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from attention_cases import CAUSAL, PAGED, Call, Form, exactly
from harness import TYPES, assert_same, is_old_lavapipe, place, wide

pytestmark = pytest.mark.only("sim", "driver")

TILES = ["b.loader=plain", "m=32 warps_m=1 n=16 pack=1", "tile=fma m=16 warps_m=2 n=32"]


@pytest.mark.parametrize("keys", TILES)
def test_forced_tiles(device, rng, thorough, keys):
    is_cramped = "warps_m=1" in keys and is_old_lavapipe(device)  # its narrow planes lack the registers
    call = replace(CAUSAL, kinds="f16", d=24 if is_cramped else 48).draw(rng, [70, 3], [90, 140])
    for case in call.forward(), call.backward(rng):
        case.check(device, f"routine=attention {keys}")


def test_two_warps_share_the_rows_and_one_stage(device, rng):
    call = replace(CAUSAL, kinds="f16", d=48).draw(rng, [3, 1], [90, 40])
    call.forward().check(device, "routine=attention b.loader=plain warps_m=1 warps_n=2")


def test_pages_that_are_converted_on_their_way(device, rng, thorough):
    for kinds in "f16 e4m3 e4m3", "bf16 e4m3 bf16", "f32 f32 e4m3":
        replace(PAGED, kinds=kinds).draw(rng, [2, 1], [200, 77]).check(device)


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_every_code_of_e4m3(device, thorough, kind):
    """A lone key's weight is 1."""
    v = np.arange(256, dtype=np.uint8).view(TYPES["e4m3"]).reshape(16, 1, 1, 16)
    q, v = exactly(np.zeros(v.shape), kind), place(v)
    assert_same(wide(Call(q, q, v).forward(wants=()).run(device, "routine=attention")["y"]), wide(v))


@pytest.mark.parametrize("kind", ["f16", "f32"])
def test_the_largest_heads_fit(device, rng, thorough, kind):
    """The blocks of dk and dv then share out their columns."""
    replace(CAUSAL, kinds=kind, d=256, dv=248, heads=(1, 1)).draw(rng, [20], [40]).check(device, rng)


@pytest.mark.only("driver")
def test_f32_is_summed_in_runs(device, rng, thorough):
    if is_old_lavapipe(device):
        pytest.skip("this driver cuts long loops short")
    form = Form("f32", 4, heads=(2, 1))
    call = form.draw(rng, [2], [70000])
    call.forward().check(device, "routine=attention split=1")
    call.backward(rng).check_every_routine(device)
    form.draw(rng, [20000], [3]).backward(rng).check_every_routine(device)


@pytest.mark.only("vulkan")
def test_a_driver_that_cuts_loops_short_gives_no_wrong_number(device, rng):
    if not is_old_lavapipe(device):
        pytest.skip("needs lavapipe 22")
    CAUSAL.draw(rng, [70], [3500]).forward().check(device, "split=1")
    with pytest.raises(ValueError, match="the driver ends them after 65535"):
        CAUSAL.draw(rng, [70], [9000]).forward().check(device, "split=1")


@pytest.mark.only("cuda")
@pytest.mark.parametrize("queries, keys", [(5, 0), (0, 5)])
def test_an_empty_input_is_not_read(device, torch, queries, keys):
    """A block takes one step even if it has nothing to see, and PyTorch's empty tensors have no address."""
    shapes = (1, 1, queries, 8), (1, 1, keys, 8), (queries, keys)
    q, k, bias = (torch.ones(shape, device=str(device)) for shape in shapes)
    options = {"score": "acc + bias", "inputs": {"bias": bias}}
    y, lse = tw.attention(q, k, k, return_lse=True, **options)
    for result in y, *tw.attention_backward(q, q, k, k, y, lse, **options):
        assert not result.any()


REFUSALS = {
    "tile=matrix": "no such tile on this device for f16 heads of 256 and 256",
    "b.loader=tma": "takes b.loader=plain",
    "m=48": "must be powers of two",
    "m=32 warps_m=4": "less than 16 x 16 for each of 4 warps",
    "n=256": "bytes of shared memory",
    "m=64 warps_m=1": "registers a thread",
    "k=32": "cannot take that value of k",
}


@pytest.mark.parametrize("keys", REFUSALS)
def test_a_blueprint_that_cannot_serve_is_refused(keys):
    x = tw.Spec((1, 1, 512, 256), "f16")
    with pytest.raises(ValueError, match=re.escape(REFUSALS[keys])):
        tw.explain(tw.attention, x, x, x, device="sim:sm_80", blueprint=f"routine=attention {keys}")
