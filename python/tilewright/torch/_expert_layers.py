"""The experts of transformers' models as two products: its experts implementation "tilewright"."""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

import tilewright as tw

from ._functions import HALVES
from ._operators import is_unwatched, run
from ._product import AS_SET, Experts, Product, transpose
from ._quantized_layers import IMPLEMENTATION
from ._quantized_weight import QuantizedWeight
from ._threads import share_threads


def _project(layer: Any, field: str, x: Tensor, ids: Tensor, p: Tensor | None = None) -> Any:
    """With `p`, the slots are weighted by it and combined."""
    weight, combine = getattr(layer, field), p is not None
    inputs, epilogue = {}, "acc"
    if layer.has_bias:
        inputs["bias"], epilogue = getattr(layer, f"{field}_bias"), "acc + bias"
    if p is not None:
        inputs["p"], epilogue = p, f"({epilogue}) * p"
    if type(weight) is not QuantizedWeight:
        form, b = Experts(choices=ids, combine=combine), weight if layer.is_transposed else weight.mT
    elif x.dtype in HALVES and is_unwatched(x, *inputs.values()):  # a decode step is bound by the host
        if x.is_cpu:
            share_threads()
        operand = weight.operand if layer.is_transposed else weight.transposed_operand
        return tw.matmul(x, operand, choices=ids, combine=combine, epilogue=epilogue, inputs=inputs)
    else:
        stored = weight.form if layer.is_transposed else transpose(weight.form)
        form, b = Experts(None, ids, None, combine, None, *stored), weight.codes
    return run(Product(form, x, b, [*inputs.values()], (), " ".join(inputs), epilogue, precision=AS_SET))


def _shares_experts(layer: Any) -> bool:
    """Whether other processes may have some of them. Older versions do not say."""
    said = vars(layer).get("_is_expert_parallel")
    return torch.distributed.is_available() and torch.distributed.is_initialized() if said is None else said


def forward(layer: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Any:
    """Models gate in many ways, so the layer does that. A choice past its experts is another process's."""
    x, ids = hidden_states, top_k_index
    if _shares_experts(layer):
        ids = torch.where(ids < layer.num_experts, ids, -1)
    has_gate = getattr(layer, "has_gate", True)
    first = _project(layer, "gate_up_proj" if has_gate else "up_proj", x.unsqueeze(1), ids).flatten(0, 1)
    hidden = (layer._apply_gate if has_gate else layer.act_fn)(first).unflatten(0, ids.shape)
    if not getattr(layer, "has_post_expert_norm", False):
        return _project(layer, "down_proj", hidden, ids, top_k_weights).to(x.dtype)
    rows = _project(layer, "down_proj", hidden, ids).flatten(0, 1)
    rows = layer._apply_post_expert_norm(rows, ids.flatten().clamp(min=0)).unflatten(0, ids.shape)
    return (rows * top_k_weights[..., None]).sum(1).to(x.dtype)


ALL_EXPERTS_FUNCTIONS.register(IMPLEMENTATION, forward)
