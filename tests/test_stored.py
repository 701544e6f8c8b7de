"""Files that releases wrote. Every later release must open them whole, so they are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

STORED = Path(__file__).parent / "stored"
VALUES = np.load(STORED / "values.npz")  # what each tensor held when it was saved


@pytest.mark.parametrize("name", VALUES)
def test_a_quantized_tensor_holds_what_it_did(name, tmp_path):
    q = tw.load_quantized(STORED / f"{name}.twq")
    np.testing.assert_array_equal(tw.dequantize(q), VALUES[name], strict=True)
    tw.save_quantized(tmp_path / "again", q)
    np.testing.assert_array_equal(tw.dequantize(tw.load_quantized(tmp_path / "again")), VALUES[name])


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("name", ["Q4_K", "indexed", "nvfp4", "q4g128-tiles"])
@pytest.mark.parametrize("version", ["", "-v2"])
def test_each_version_is_read_and_mapped(version, name, mapped):
    q = tw.load_quantized(STORED / f"{name}{version}.twq", mapped=mapped)
    np.testing.assert_array_equal(tw.dequantize(q), VALUES[name], strict=True)


@pytest.mark.parametrize("kind", ["Q2_K", "Q3_K", "IQ4_XS"])
def test_tiles_hold_the_blocks_that_they_did(kind):
    blocks, tiles = (tw.load_quantized(STORED / f"{kind}{order}.twq") for order in ("", "-tiles"))
    np.testing.assert_array_equal(tw.quantize(tiles, kind + " order=rows").data, blocks.data)
    np.testing.assert_array_equal(tw.dequantize(tiles), tw.dequantize(blocks))


def spec(*shape, kind="f16"):
    return tw.Spec(shape, kind)


# Between them, they have everything that a result is filed under.
TUNED_CALLS = [
    (
        tw.matmul,
        [spec(2, 40, 64), spec(48, 64).T],
        {
            "inputs": {"bias": spec(48, kind="f32"), "s": 0.5},
            "prologue_a": "a * s",
            "epilogue": "relu(acc + bias)",
            "epilogue2": "acc",
            "batch_invariant": True,
        },
    ),
    (
        tw.matmul,
        [spec(4, 128), tw.Quantized(spec(4288, kind="u8"), "q4g128 order=tiles", (64, 128)).T],
        {"precision": "fast"},
    ),
    (tw.conv, [spec(1, 8, 9, 9), spec(8, 4, 3, 3)], {"padding": "same", "dilation": 2, "groups": 2}),
    (tw.conv_transpose, [spec(1, 16, 7), spec(16, 8, 3)], {"stride": 2, "padding": 1}),
]


@pytest.mark.slow
def test_tuning_results_are_listed_found_and_followed(tmp_path, monkeypatch):
    texts = [Path(shutil.copy(path, tmp_path)).read_text() for path in STORED.glob("*.tuning")]
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    assert f"tuning results: {len(TUNED_CALLS)}\n" in tw.describe_cache()
    for operation, arguments, options in TUNED_CALLS:
        plan = tw.explain(operation, *arguments, **options, device="sim:sm_90")
        assert "a stored result of tuning" in plan.explanation
        assert any(set(text.split("ns\n")[1].split()[:-1]) <= set(plan.blueprint.split()) for text in texts)
