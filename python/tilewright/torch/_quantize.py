"""Replacing the weights of a model's linear layers and experts by quantized ones."""

import warnings
from collections.abc import Iterable

from torch import Tensor, nn

from . import _quantized_state, _transformers
from ._dispatch import UnservedWarning
from ._functions import FLOATS
from ._quantized_layers import adapters_of, is_transposed, named_by, weights_of
from ._quantized_weight import QuantizedWeight, keys_of

_LARGE = 2**20  # elements
_MOST_NAMED = 4
_reorder = _quantized_state.load  # pickles of version 0.1 name it


def _warn(message: str) -> None:
    warnings.warn(message, UnservedWarning, stacklevel=4)


def _obstacle(layer: nn.Module, weight: Tensor, read_elsewhere: set[Tensor]) -> str | None:
    if type(weight) is not nn.Parameter:
        return "it is computed, sharded, lazy or of a class of its own"
    if weight.dtype not in FLOATS:
        return f"its type is {weight.dtype}"
    if "forward" in vars(layer):
        return "the layer's forward has been replaced"
    return "it is tied to another kind of layer, or to a skipped one" if weight in read_elsewhere else None


def _describe_large(model: nn.Module, excused: set[Tensor]) -> str:
    large = [
        name
        for name, x in model.named_parameters()
        if x not in excused and not nn.parameter.is_lazy(x) and x.ndim > 1 and x.numel() >= _LARGE
    ]
    more = f" and {len(large) - _MOST_NAMED} more" if len(large) > _MOST_NAMED else ""
    return ", ".join(large[:_MOST_NAMED]) + more


def quantize_model(model: nn.Module, format: str, skip: str | Iterable[str] | None = ()) -> None:
    """Nothing changes until every weight has been accepted and every warning given."""
    spared = named_by(model, skip or ()) | adapters_of(model)
    layers = {x: m for x, m in model.named_modules() if weights_of(m) and m not in spared}
    chosen = set(layers.values())
    read_elsewhere: set[Tensor] = {
        x for m in model.modules() if m not in chosen for x in m.parameters(recurse=False)
    }
    in_attention = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}

    made: dict[tuple[Tensor, bool], nn.Parameter] = {}  # tied layers stay tied
    new_weights: dict[tuple[nn.Module, str], nn.Parameter] = {}
    for name, layer, field in [(x, m, field) for x, m in layers.items() for field in weights_of(m)]:
        label, weight = f"{name or 'the model'} ({type(layer).__name__})", getattr(layer, field)
        if type(weight) is QuantizedWeight:
            if set(keys_of(weight.form.format)) != set(keys_of(format)):
                raise ValueError(
                    f"{label} is already quantized to {weight.form.format!r}, and rounding it again to "
                    f"{format!r} would add the two errors; start from the float weights, or skip it"
                )
        elif layer in in_attention:
            _warn(f"{label} keeps its weight: it is part of attention")
        elif reason := _obstacle(layer, weight, read_elsewhere):
            _warn(f"{label} keeps its {field}: {reason}")
        else:
            key = weight, is_transposed(layer)
            if key not in made:
                made[key] = nn.Parameter(QuantizedWeight.of(weight, format, key[1]), requires_grad=False)
            new_weights[layer, field] = made[key]
    if large := _describe_large(model, {x for m in chosen | spared for x in m.parameters()}):
        _warn(f"{large}: left unquantized, since only linear layers and transformers' experts are")

    for (layer, field), weight in new_weights.items():
        setattr(layer, field, weight)
    _quantized_state.hook(model)
    _transformers.mark(model)
