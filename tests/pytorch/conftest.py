from contextlib import contextmanager

import pytest

torch = pytest.importorskip("torch")

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "convolution", "convolution_backward"}


@pytest.fixture(autouse=True)
def exact_and_seeded():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """Where PyTorch keeps the tensors."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return request.param


@pytest.fixture
def left_to_pytorch():
    """`with left_to_pytorch() as names:` collects the products that PyTorch's profiler sees in the block."""

    @contextmanager
    def watch():
        names = set()
        with torch.autograd.profiler.profile() as profile:
            yield names
        names |= PRODUCTS & {event.name.removeprefix("aten::") for event in profile.function_events}

    return watch
