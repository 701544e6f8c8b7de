"""tilewright inside PyTorch.

tilewright.torch.enable()                               # eager, for the whole process
model = torch.compile(model, backend="tilewright")      # with fused epilogues
y = tilewright.torch.matmul(x, w.T, bias=b, epilogue="gelu(acc + bias)")    # differentiable
"""

import torch

if torch.__version__ < "2.10":  # the first with DLPack's exchange API, on which the recipes' keys rest
    raise ImportError(f"PyTorch is version {torch.__version__}; tilewright.torch needs 2.10 or later")

from ._accelerate import accelerate
from ._attention import attention
from ._backend import backend
from ._dispatch import UnservedWarning, counts, disable, enable
from ._functions import conv, conv_transpose, matmul
from ._warming import warming

if torch.distributed.is_available():
    from . import _sharding  # noqa: F401  (registers DTensor's rules)

__all__ = [
    "UnservedWarning",
    "accelerate",
    "attention",
    "backend",
    "conv",
    "conv_transpose",
    "counts",
    "disable",
    "enable",
    "matmul",
    "warming",
]
