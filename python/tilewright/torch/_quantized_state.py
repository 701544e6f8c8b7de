"""A quantized weight in a state dict, which holds only plain tensors. Pickles name the two hooks.

weight          int8: the bytes
weight_format   uint8: their format, as text, with the order that they are in
weight_shape    int64: its shape. Version 0.1 did not write it.

A stack of experts has its own name in place of `weight`.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ._product import QuantizedMatmul
from ._quantized_layers import adapters_of, is_experts, is_transposed, weights_of
from ._quantized_weight import QuantizedWeight, keys_of, size_of

_ALIGNMENT = 16


class StateError(RuntimeError, ValueError):
    """PyTorch reports a wrong shape as the first, and tilewright a wrong format as the second."""


def _load_hooks(module: Any) -> list[Any]:
    return [getattr(x, "hook", x) for x in module._load_state_dict_pre_hooks.values()]


def hook(model: nn.Module) -> None:
    """Each module that has a quantized weight below it checks its whole state, before any of it is copied."""
    for module in model.modules():
        if any(type(x) is QuantizedWeight for x in module.parameters()):
            if load not in _load_hooks(module):
                module.register_load_state_dict_pre_hook(load)
            if weights_of(module) and save not in module._state_dict_hooks.values():
                module.register_state_dict_post_hook(save)


def save(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for field in weights_of(module):
        weight = state.get(prefix + field)
        # keep_vars asks for the parameter itself.
        if type(weight) is QuantizedWeight and weight is not getattr(module, field):
            _split(state, prefix + field, weight, is_transposed(module))


def _split(state: dict[str, Any], key: str, weight: QuantizedWeight, transposed: bool) -> None:
    if weight.form.transposed != transposed:  # the entries cannot say so, and would be misread
        state[key] = weight.dequantize().contiguous()
        return
    state[key] = weight.codes
    state[f"{key}_format"] = torch.tensor(list(weight.form.format.encode()), dtype=torch.uint8, device="cpu")
    state[f"{key}_shape"] = torch.tensor(weight.shape, device="cpu")


def read(key: str, codes: Tensor, text: Tensor, shape: Tensor | None, like: Tensor, transposed: bool) -> Any:
    """The weight that these entries describe, which must have the shape of `like`."""
    if shape is not None and shape.tolist() != list(like.shape):
        raise StateError(
            f"size mismatch: {key} was stored as {shape.tolist()}; the model's is {list(like.shape)}"
        )
    if text.dtype is not torch.uint8 or text.ndim != 1:
        raise StateError(
            f"{key}_format is {text.dtype} of shape {list(text.shape)}; it must be text, as uint8"
        )
    if codes.dtype is not torch.int8 or codes.ndim != 1:
        raise StateError(f"{key} is {codes.dtype} of shape {list(codes.shape)}; it must be bytes, as int8")
    form = QuantizedMatmul(bytes(text.tolist()).decode(errors="replace"), tuple(like.shape), transposed)
    try:
        size = size_of(form)
    except (TypeError, ValueError) as error:
        raise StateError(f"{key}: {error}") from None
    if len(codes) != size:
        raise StateError(
            f"size mismatch: {key} has {len(codes)} bytes; {list(like.shape)} in the format "
            f"{form.format!r} takes {size}"
        )
    if codes.data_ptr() % _ALIGNMENT or not codes.is_contiguous():  # as in a mapped safetensors file
        codes = codes.clone(memory_format=torch.contiguous_format)
    return QuantizedWeight(codes.detach(), form, like.dtype)


def _adapts_its_state(module: nn.Module) -> bool:
    has_own_loader = not type(module)._load_from_state_dict.__module__.startswith("torch.nn.")
    return has_own_loader or any(x is not load for x in _load_hooks(module))


def _fixed_tensors(module: nn.Module, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """Those whose stored shape no module's own code may change while it loads."""
    if not _adapts_its_state(module):
        for name, x in (module._parameters | module._buffers).items():
            if x is not None and name not in module._non_persistent_buffers_set:
                yield prefix + name, x
        for name, child in module._modules.items():
            if child is not None:
                yield from _fixed_tensors(child, f"{prefix}{name}.")


def _join(state: dict[str, Any], key: str, layer: nn.Module, ours: Any, is_adapter: bool) -> None:
    """Turns one weight's entries into a tensor like the layer's."""
    text, shape = state.pop(f"{key}_format", None), state.pop(f"{key}_shape", None)
    if key not in state or (text is None and is_experts(layer)):  # version 0.1 left experts in floats
        return
    if text is not None:
        state[key] = read(key, state[key], text, shape, ours, is_transposed(layer))
        if is_adapter and shape is None:  # version 0.1 quantized them too
            state[key] = state[key].dequantize()
    formats = [x.form.format if type(x) is QuantizedWeight else "unquantized" for x in (state[key], ours)]
    if set(keys_of(formats[0])) != set(keys_of(formats[1])):
        raise StateError(f"{key} was stored in the format {formats[0]!r}; the model's is {formats[1]!r}")


def load(model: nn.Module, state: dict[str, Any], prefix: str, metadata: Any, *_: Any) -> None:
    adapters = adapters_of(model)
    for name, module in model.named_modules(prefix=prefix[:-1], remove_duplicate=False):
        for field in weights_of(module):
            if (weight := module._parameters.get(field)) is not None:
                _join(state, f"{name}.{field}" if name else field, module, weight, module in adapters)
    for key, ours in _fixed_tensors(model, prefix):
        stored = state.get(key)
        # PyTorch also lets a scalar be stored as [1].
        if isinstance(stored, Tensor) and ours.ndim and stored.shape != ours.shape:
            raise StateError(
                f"size mismatch: {key} was stored as {list(stored.shape)}; the model's is {list(ours.shape)}"
            )
    for key in (prefix + field for field in weights_of(model)):
        if metadata.get("assign_to_params_buffers") and type(state.get(key)) is QuantizedWeight:
            state[key] = state[key].placed(state[key].device)
