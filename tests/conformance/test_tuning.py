"""The tuner on real routines: no right candidate is taken for a wrong one, and the winner is used."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

TRIALS = 4


class EnoughError(Exception):
    pass


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


CALLS = {
    "fused": lambda: (
        tw.matmul,
        (ones(72, 256), ones(256, 80)),
        {"bias": ones(80), "epilogue": "gelu(acc * s + bias)", "inputs": {"s": 0.01}},
    ),
    "experts": lambda: (
        tw.matmul,
        (ones(40, 1, 64), ones(4, 64, 48)),
        {"gate": ones(4, 64, 48), "choices": ones(40, 2, dtype=np.int32), "epilogue": "gate + acc"},
    ),
    "invariant": lambda: (
        tw.matmul,
        (ones(5, 512, dtype=np.float32), ones(512, 64, dtype=np.float32)),
        {"batch_invariant": True},
    ),
    "quantized": lambda: (
        tw.matmul,
        (ones(8, 256, dtype=ml_dtypes.bfloat16), tw.quantize(ones(64, 256), "q4g128").T),
        {},
    ),
    "rounded": lambda: (
        tw.matmul,
        (ones(1, 512, dtype=np.float32), tw.quantize(ones(64, 512), "q8").T),
        {"precision": "fast"},
    ),
    "phases": lambda: (tw.conv_transpose, (ones(1, 16, 20), ones(16, 16, 3)), {"stride": 2}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_candidates_agree_and_the_winner_is_used(device, name, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    operation, arguments, options = CALLS[name]()
    trials = []

    def note(trial):
        trials.append(trial)
        if trial.tried == min(TRIALS, trial.total):
            raise EnoughError

    try:
        with pytest.raises(EnoughError):
            tw.tune(operation, *arguments, **options, device=device, seconds=600, progress=note)
        assert [trial.failure for trial in trials] == [None] * len(trials)
        plan = tw.explain(operation, *arguments, **options, device=device)
        assert "stored result of tuning" in str(plan)
        assert set(plan.blueprint.splitlines()) <= {trial.blueprint for trial in trials}
    finally:
        tw.clear_cache("tuning")
