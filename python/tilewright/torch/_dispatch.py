"""Serves PyTorch's products from inside its dispatcher: below autograd, autocast, modes and subclasses.

The kernels are registered at the key BackendSelect, the last before the devices' own. So PyTorch's kernels
stay in place, and a call is handed back by redispatching it, which lets go of the GIL. Removing a kernel
while another thread multiplies crashes, so they are registered once, and a flag says whether they serve.
"""

import operator
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import _C, DispatchKey, DispatchKeySet, Tensor

import tilewright as tw

from .._core import fill, signature
from . import _aten_attention, _aten_conv, _aten_matmul, _setting
from ._recipes import NoProduct, Recipe
from ._setting import Setting
from ._threads import share_threads
from ._warming import is_warm, warmers

_REFUSALS = (TypeError, ValueError, tw.CompileError)
_RECIPE_LIMIT = 4096  # for each operator

# The keys of a call whose tensors are all dense, and on one kind of device.
_ON_CPU, _ON_CUDA = (
    DispatchKeySet(DispatchKey.BackendSelect).add(device).raw_repr()
    for device in (DispatchKey.CPU, DispatchKey.CUDA)
)
_BELOW = _C._dispatch_keyset_full_after(DispatchKey.BackendSelect)


class UnservedWarning(UserWarning):
    """A product or a layer stays on PyTorch, or a weight is not quantized. The message says which and why."""


class Counts(NamedTuple):
    """Calls on the CPU and CUDA, by the name of PyTorch's operator, such as "addmm" or "mm.out"."""

    served: Counter[str]
    left: Counter[str]  # to PyTorch, for any reason


_served, _left = Counter[str](), Counter[str]()


def counts() -> Counts:
    """The products that tilewright has served, and those left to PyTorch, since the first `enable`."""
    return Counts(_served.copy(), _left.copy())


def _is_sparse(keys: DispatchKeySet) -> bool:
    name = (keys & _BELOW).highestPriorityTypeId().name
    return name.startswith("Sparse") and name.endswith(("CPU", "CUDA"))


def _kernel(name: str, make_recipe: Callable[..., Recipe]) -> Callable[..., Any]:
    overload = operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)
    recipes: dict[bytes | None, Recipe] = {}

    def learn(key: bytes | None, arguments: Any, options: Any) -> Recipe:
        recipe = make_recipe(*arguments, **options)
        if len(recipes) >= _RECIPE_LIMIT:
            recipes.clear()
        if key is not None:
            recipes[key] = recipe
        return recipe

    def hand_back(keys: DispatchKeySet, arguments: Any, options: Any, reason: str | None = None) -> Any:
        """If the call itself is wrong, PyTorch raises its usual error, and there is nothing to add."""
        result = overload.redispatch(keys & _BELOW, *arguments, **options)
        if reason and all(x.is_floating_point() for x in arguments if isinstance(x, Tensor)):
            warnings.warn(f"{name} stays on PyTorch: {reason}", UnservedWarning, stacklevel=3)
        return result

    def kernel(keys: DispatchKeySet, *arguments: Any, **options: Any) -> Any:
        place, reason = keys.raw_repr(), None
        if place != _ON_CUDA and place != _ON_CPU:
            is_sparse = _setting.current.enabled and _is_sparse(keys)
            return hand_back(keys, arguments, options, "an operand is sparse" if is_sparse else None)
        if _setting.current.enabled:
            # Besides the arguments, a recipe depends on what picks PyTorch's layouts and our allocator.
            if place == _ON_CUDA:
                key = signature(arguments, options, _C._get_cudnn_enabled(), _C._cuda_getDevice())
            else:
                key = signature(arguments, options, _C._get_mkldnn_enabled())
                share_threads()
            try:
                recipe = recipes.get(key) or learn(key, arguments, options)
                if not warmers or is_warm(recipe, arguments, options):
                    result = recipe(fill, *arguments, **options)
                    _served[name] += 1
                    return result
            except NoProduct:
                pass
            except _REFUSALS as refusal:
                reason = str(refusal)
        _left[name] += 1
        return hand_back(keys, arguments, options, reason)

    return kernel


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Between two graphs, torch.compile would trace it. Unlike `torch.compiler.disable`, this is free."""
    frames: Any = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


_registering = threading.Lock()
_library: torch.library.Library | None = None


def register() -> None:
    global _library
    with _registering:
        if _library is None:
            _library = torch.library.Library("aten", "IMPL")
            for name, make_recipe in (
                _aten_matmul.MAKERS | _aten_conv.MAKERS | _aten_attention.MAKERS
            ).items():
                kernel = _kernel(name, make_recipe)
                _hide_from_dynamo(kernel)
                _library.impl(name, kernel, "BackendSelect", with_keyset=True)


class Switch:
    """Takes effect when it is made. As a context manager, it restores the earlier setting at the end."""

    def __init__(self, setting: Setting) -> None:
        self.earlier, _setting.current = _setting.current, setting

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _setting.current = self.earlier


def enable(precision: str | None = None) -> Switch:
    """Has tilewright serve every float product and convolution of the process, on the CPU and CUDA.
    It serves `scaled_dot_product_attention` where it is the faster.

    precision: how f32 operands are multiplied, as in `tilewright.matmul`. By default, as PyTorch's switches
        for tf32 say.
    """
    if precision is not None:  # the library knows which there are
        tw.explain(tw.matmul, tw.Spec((1,), "f32"), tw.Spec((1,), "f32"), precision=precision)
    register()
    return Switch(Setting(True, precision))


def disable() -> Switch:
    """Leaves the whole process's products to PyTorch again."""
    return Switch(Setting(False, None))
