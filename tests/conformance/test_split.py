"""precision="split": f32 as three bf16 parts. Only Hopper splits; other devices compute as with "exact"."""

import numpy as np
import pytest
from test_convolutions import Layer

import tilewright as tw
from harness import CHANNELS_LAST, COLUMNS, PACKED, assert_same, normal, operands, place, product, wide
from routines import arch_of

IN_PARTS = "routine=specialized a.parts=3 m=128 n=64 ping_pong=0 split=1"


@pytest.fixture
def hopper(device):
    if arch_of(device) != 90:
        pytest.skip("only sm_90 splits")
    return device


def results(device, a, b):
    """With "split" in parts, and with "exact"."""
    a, b = place(a.astype(np.float32)), place(b.astype(np.float32), COLUMNS)
    split = product(a, b, "f32", precision="split").run(device, IN_PARTS)["out"]
    return wide(split), wide(product(a, b, "f32").run(device, "split=1")["out"])


def test_every_device_takes_it(device, rng):
    product(*operands(rng, 33, 20, 47, "f32"), "f32", precision="split").check(device)


def test_nothing_is_split_unasked(hopper):
    a = tw.Spec((4096, 4096), "f32")
    assert "parts=3" in tw.explain(tw.matmul, a, a, precision="split", device=hopper).blueprint
    with pytest.raises(ValueError, match="cannot serve"):
        tw.explain(tw.matmul, a, a, device=hopper, blueprint="a.parts=3")


@pytest.mark.parametrize(
    "layouts, blueprint",
    [("nn", "routine=specialized a.multicast=2 n=64"), ("tt", "routine=skinny cluster=2 split=2")],
)
def test_each_part_reaches_the_sum(hopper, rng, layouts, blueprint):
    a, b = (
        place(normal(rng, shape, "f32"), PACKED if layout == "n" else COLUMNS)
        for shape, layout in zip([(150, 141), (141, 90)], layouts, strict=True)
    )
    got = product(a, b, "f32", precision="split").run(hopper, blueprint)["out"]
    assert np.all(np.abs(got - wide(a) @ wide(b)) <= 2.0**-22 * (np.abs(wide(a)) @ np.abs(wide(b))))


@pytest.mark.parametrize("scales", [(1, 1), (2.0**-99, 2.0**60), (2.0**126, 2.0**-40)], ids=str)
@pytest.mark.parametrize("signs", [(1,), (-1, 1)], ids=["positive", "signed"])
def test_it_is_as_accurate_as_exact(hopper, rng, scales, signs):
    a, b = (
        wide((rng.uniform(0.5, 4, shape) * rng.choice(signs, shape) * scale).astype(np.float32))
        for shape, scale in zip([(64, 512), (512, 64)], scales, strict=True)
    )
    split, exact = (np.linalg.norm(got - a @ b) for got in results(hopper, a, b))
    assert split <= exact


def test_the_bits_do_not_depend_on_which_operand_is_on_the_left(hopper, rng):
    case = product(*operands(rng, 64, 64, 256, "f32"), "f32", precision="split", batch_invariant=True)
    forms = [
        f"routine={routine} swap={swap} m=64 n=64" for routine in ("specialized", "skinny") for swap in (0, 1)
    ]
    first, *others = (case.run(hopper, form)["out"] for form in forms)
    for other in others:
        assert_same(other, first)


def test_infinities_and_nans_go_where_they_do_with_exact(hopper):
    values = np.array([0, 1, -3, 1 + 2.0**-20, 2.0**-99, np.finfo(np.float32).max, np.inf, -np.inf, np.nan])
    a, b = np.zeros((len(values), 128)), np.zeros((128, len(values)))
    a[:, 0] = b[0] = values
    with np.errstate(all="ignore"):
        split, exact = results(hopper, a, b)
    assert_same(np.where(np.isfinite(split), 0, split), np.where(np.isfinite(exact), 0, exact))
    assert_same(split[1], exact[1])


@pytest.mark.parametrize("which", ["forward", "backward_data", "backward_weight"])
@pytest.mark.parametrize("layout", [PACKED, CHANNELS_LAST], ids=str)
def test_convolutions(hopper, rng, which, layout):
    case = Layer(3, 40, 24, (9, 14), 3, padding=1).case(rng, which, "f32", (layout,) * 3)
    case.options["precision"] = "split"
    case.check(hopper, "routine=specialized a.parts=3 m=128 n=32 ping_pong=0")


def test_a_prologue_is_split_too(hopper, rng):
    a, b = operands(rng, 70, 40, 137, "f32")
    case = product(a, b, "f32", precision="split", prologue_a="a + 1")
    case.wants["out"] = (wide(a) + 1) @ wide(b)
    case.check(hopper, IN_PARTS)
