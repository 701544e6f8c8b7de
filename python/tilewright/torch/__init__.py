"""tilewright inside PyTorch.

model = tilewright.torch.accelerate(model)              # eager
model = torch.compile(model, backend="tilewright")      # with fused epilogues
y = tilewright.torch.matmul(x, w.T, bias=b, epilogue="gelu(acc + bias)")    # differentiable
"""

import torch

from ._accelerate import UnservedWarning, accelerate
from ._backend import backend
from ._functions import conv, conv_transpose, matmul

if torch.distributed.is_available():
    from . import _sharding  # noqa: F401  (registers DTensor's rules)

__all__ = ["UnservedWarning", "accelerate", "backend", "conv", "conv_transpose", "matmul"]
