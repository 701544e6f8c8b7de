"""PyTorch's own sample inputs for its products, through `accelerate`, against PyTorch in f64."""

import pytest
import torch

from tilewright.torch import accelerate

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::tilewright.torch.UnservedWarning")]

LAYERS = ["linear", *(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3))]
NAMES = ["mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "matmul", *(f"nn.functional.{x}" for x in LAYERS)]
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2**-6}  # as shares of the largest element


def outputs(function, sample, dtype):
    """The result, and the gradient of each tensor."""
    tensors = []

    def leaf(x):
        tensors.append(x.detach().to(dtype).requires_grad_())
        return tensors[-1]

    first, rest, options = torch.utils._pytree.tree_map_only(
        torch.Tensor, leaf, (sample.input, sample.args, sample.kwargs)
    )
    result = function(first, *rest, **options)
    seed = (torch.arange(result.numel(), device=result.device) % 7 - 3).view(result.shape).to(dtype)
    return result, *torch.autograd.grad(result, tensors, seed, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_samples(place, name, dtype, left_to_pytorch):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(info for info in op_db if info.name == name)
    module = torch.nn.Module()
    module.forward = info.op
    accelerate(module)
    samples = list(info.sample_inputs(place, dtype))
    with left_to_pytorch() as left:
        results = [outputs(module, sample, dtype) for sample in samples]
    assert samples and not left
    for sample, found in zip(samples, results, strict=True):
        expected = outputs(
            info.op, sample.transform(lambda x: x.cpu() if torch.is_tensor(x) else x), torch.float64
        )
        for x, wanted in zip(found, expected, strict=True):
            assert x.dtype == dtype
            limit = TOLERANCES[dtype] * (wanted.abs().max().item() if wanted.numel() else 0)
            torch.testing.assert_close(
                x.cpu().double(), wanted, atol=limit, rtol=0, msg=sample.summary().__add__
            )
