"""The quantizer through which transformers' `from_pretrained` reads what `save_pretrained` wrote.

The files hold the model's state dict, so they say which layers are quantized, and how. config.json only
names the method. This module may be imported while transformers is still importing its models' base class.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.quantizers import auto
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import _quantized_state
from ._quantized_layers import adopt_experts, is_experts, is_transposed, weights_of
from ._quantized_weight import QuantizedWeight

_METHOD = "tilewright"
_VERSION = 1
_ENTRIES = ("", "_format", "_shape")  # after a weight's name


@dataclass
class TilewrightConfig(QuantizationConfigMixin):
    quant_method: Any = _METHOD
    version: int = _VERSION


def _would_convert(conversions: list[Any], keys: list[str]) -> bool:
    """Some models' weights are split, joined or permuted on their way to and from a file. Bytes cannot be."""
    from transformers.core_model_loading import WeightConverter

    converters = [x for x in conversions if isinstance(x, WeightConverter)]
    return any(x.rename_source_key(key)[1] is not None for x in converters for key in keys)


def mark(model: nn.Module) -> None:
    from transformers import PretrainedConfig, PreTrainedModel

    module: Any
    for module in model.modules():
        config = vars(module).get("config")
        if not isinstance(config, PretrainedConfig):
            continue
        keys = [name for name, x in module.named_parameters() if type(x) is QuantizedWeight]
        if keys and is_experts(module):
            adopt_experts(module)
            continue
        if keys and getattr(config, "quantization_config", None) is None:
            config.quantization_config = TilewrightConfig()
        if keys and isinstance(module, PreTrainedModel) and hasattr(module, "all_tied_weights_keys"):
            from transformers.conversion_mapping import get_model_conversion_mapping

            if _would_convert([x.reverse_transform() for x in get_model_conversion_mapping(module)], keys):
                vars(module)["_weight_conversions"] = []


def _stored_shapes(files: list[str]) -> dict[str, list[int]]:
    from safetensors import safe_open

    shapes: dict[str, list[int]] = {}
    for path in files:
        with safe_open(path, "pt") as file:
            shapes |= {key: file.get_slice(key).get_shape() for key in file.keys()}
    return shapes


class TilewrightQuantizer(HfQuantizer):
    """While the files are read, a quantized layer has the state's three entries in place of its weight."""

    quantization_config: TilewrightConfig
    is_trainable = is_compileable = True

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        if not self.pre_quantized:
            raise ValueError(
                "these weights are not quantized; load them, and call accelerate(model, quantize=...)"
            )
        if (version := self.quantization_config.version) != _VERSION:
            raise ValueError(f"quantization_config has version {version}; this tilewright reads {_VERSION}")
        places = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError("device_map offloads layers, which tilewright's quantized weights do not allow")

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: Any = None, **_: Any
    ) -> None:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming, rename_source_key

        if not checkpoint_files:
            raise ValueError("a quantized model is read from files; pass a state to load_state_dict instead")
        shapes, conversions = _stored_shapes(checkpoint_files), get_model_conversion_mapping(model)
        stored = [key.removesuffix("_format") for key in shapes if key.endswith("_format")]
        self.converts = not _would_convert(conversions, stored)
        renamings = [x for x in conversions if isinstance(x, WeightRenaming) and self.converts]
        weights = {f"{name}.{x}": (m, x) for name, m in model.named_modules() for x in weights_of(m)}
        wanted = {key + entry: True for key in weights for entry in _ENTRIES}
        for key, shape in list(shapes.items()):
            for tried in (renamings, []):  # as the loader does
                renamed = rename_source_key(key, tried, [], model.base_model_prefix, wanted)[0]
                if renamed in wanted:
                    shapes[renamed] = shape
                    break

        self.floats: dict[str, Tensor] = {}  # on the meta device
        tied = {a: b for pair in model.all_tied_weights_keys.items() for a, b in (pair, pair[::-1])}
        for key, (layer, field) in weights.items():
            if f"{key}_format" in shapes:
                size = shapes.get(key) or shapes.get(tied.get(key, key))
                if size is None or f"{key}_shape" not in shapes:
                    raise _quantized_state.StateError(
                        f"the files have {key}_format, but lack its bytes or shape"
                    )
                self.floats[key] = getattr(layer, field)
                setattr(layer, field, nn.Parameter(torch.empty(size, dtype=torch.int8, device="meta"), False))
                for entry, dtype in (("_format", torch.uint8), ("_shape", torch.int64)):
                    layer.register_buffer(
                        field + entry, torch.empty(shapes[key + entry], dtype=dtype, device="meta")
                    )

    def update_weight_conversions(self, weight_conversions: list[Any], *_: Any) -> list[Any]:
        return weight_conversions if self.converts else []

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        made: dict[int, nn.Parameter] = {}  # tied layers stay tied
        while self.floats:
            key, like = self.floats.popitem()
            name, _dot, field = key.rpartition(".")
            layer = model.get_submodule(name)
            codes, text, shape = (getattr(layer, field + entry) for entry in _ENTRIES)
            weight = _quantized_state.read(key, codes, text, shape, like, is_transposed(layer))
            for entry in _ENTRIES[1:]:
                delattr(layer, field + entry)
            if id(codes) not in made:
                made[id(codes)] = nn.Parameter(weight.placed(codes.device), requires_grad=False)
            setattr(layer, field, made[id(codes)])
            if is_experts(layer):
                adopt_experts(layer)
        _quantized_state.hook(model)
        return model


auto.AUTO_QUANTIZATION_CONFIG_MAPPING[_METHOD] = TilewrightConfig
auto.AUTO_QUANTIZER_MAPPING[_METHOD] = TilewrightQuantizer
