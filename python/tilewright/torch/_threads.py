"""Products on the CPU run on PyTorch's own threads, which are still spinning after its last operator."""

import torch

from .. import _core

if torch.backends.openmp.is_available():
    _core.find_openmp(torch._C.__file__)


def share_threads() -> None:
    """Holds for the whole process, until `tilewright.set_threads`."""
    _core.share_threads(torch.get_num_threads())
