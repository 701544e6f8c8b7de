"""Whatever blueprint is forced, the result is the same."""

import pytest

import tilewright as tw
from harness import COLUMNS, PACKED, ROWS, is_emulated, operands, pick, place, product, small_integers, wide

KINDS = ["bf16"] * 5 + ["f16"] * 3 + ["f32", "f32", "f64", "i8", "u8 i8", "e4m3", "e5m2 e4m3", "bf16 i8"]


@pytest.mark.draws(40, 24)
def test_random_candidates(device, draw, rng):
    most = 280 if is_emulated(device) else 900
    m, n = (int(rng.integers(1, pick(rng, [20, most, most, most]))) for _ in range(2))
    k = int(rng.integers(1, pick(rng, [70, most, 4 * most if min(m, n) < 20 else most])))
    kinds = pick(rng, KINDS)
    a, b = operands(rng, m, n, k, kinds, pick(rng, ["nt", "nt", "nn", "tn", "tt"]), pick(rng, [(), (), (2,)]))
    kind = "i32" if kinds[0] in "iu" else pick(rng, ["bf16", "f16", "f32"])
    options = {"precision": pick(rng, ["exact", "exact", "tf32", "fast"])}
    if rng.random() < 0.5:
        bias, c = (place(small_integers(rng, shape, kind)) for shape in [(n,), (m, n)])
        options |= {"bias": bias, "c": c, "epilogue_oracle": lambda acc: acc + wide(bias) + wide(c)}
    case = product(a, b, kind, pick(rng, [ROWS, ROWS, ROWS, PACKED, COLUMNS]), **options)
    case.check_random_blueprints(device, rng, 6 if device == "cpu" else 3)


def test_a_blueprint_parses_back_to_itself(device, rng):
    a, b = operands(rng, 136, 200, 200, "bf16")
    plan = tw.explain(tw.matmul, a, b, device=device)
    for blueprint in [plan.blueprint, plan.candidates[-1]]:
        assert tw.explain(tw.matmul, a, b, device=device, blueprint=blueprint).blueprint == blueprint


def test_keys_left_out_are_inferred(device, rng):
    a, b = operands(rng, 136, 200, 200, "bf16")
    first = tw.explain(tw.matmul, a, b, device=device).candidates[-1].split()[0]
    assert first in tw.explain(tw.matmul, a, b, device=device, blueprint=first).blueprint.split()
    product(a, b).check(device, first)


@pytest.mark.parametrize(
    "blueprint, says", [("nonsense", "nonsense"), ("colour=red", "colour"), ("=", "key")]
)
def test_a_blueprint_that_does_not_parse_is_refused(device, rng, blueprint, says):
    with pytest.raises(ValueError, match=says):
        product(*operands(rng, 8, 8, 8, "f32")).run(device, blueprint)
