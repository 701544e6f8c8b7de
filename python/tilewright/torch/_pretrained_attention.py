"""`attn_implementation="tilewright"` for transformers: a function that makes a mask, and one that attends."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import masking_utils
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import AttentionInterface

from ._attention import attention
from ._dispatch import UnservedWarning
from ._functions import HALVES

_NAME = "tilewright"
_LONGEST_HEAD = 256
_FOREIGN_OPTIONS = ("indices", "block_indices", "sinks")  # of a few models' own kinds of attention


class Mask(NamedTuple):
    """Which keys each query sees, without a matrix of them. It is no tensor, so that a model that would
    compute with its mask fails, and does not misread it."""

    causal: bool
    window: int | None  # a query sees the keys that are nearer than this
    lengths: Tensor | None  # i32 [batch]: the keys up to the last query's, if a cache has more
    padding: Tensor | None  # bool [batch, 1, 1, keys]: true at the tokens that count

    @property
    def ndim(self) -> int:
        """With a static cache, transformers makes the mask ahead, and then offers it as a padding mask."""
        return 4

    def dense(self, q: Tensor, k: Tensor) -> Tensor:
        queries, keys = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
        ends = k.shape[2] if self.lengths is None else self.lengths[:, None, None, None]
        behind = (queries - q.shape[2]).view(1, 1, -1, 1) + ends - keys
        seen = behind >= (0 if self.causal else -k.shape[2])
        seen = seen if self.window is None else seen & (behind.abs() < self.window)
        return seen if self.padding is None else seen & self.padding


def _padding(attention_mask: Tensor | None, kv_length: int, kv_offset: int) -> Tensor | None:
    """It stays when a window has slid past the padding, since dropping it would need another kernel."""
    if attention_mask is None:
        return None
    may_wait = not torch.compiler.is_compiling() and not (
        attention_mask.is_cuda and torch.cuda.is_current_stream_capturing()
    )
    if may_wait and attention_mask.all():
        return None
    padded: Any = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    return padded[:, None, None, kv_offset : kv_offset + kv_length]


def make_mask(**options: Any) -> Mask | Tensor | None:
    """Where transformers allows a mask to be skipped, it is causal or full, within any `local_size`. Any
    other is made as for eager attention."""
    given, function = options.get("attention_mask"), options.get("mask_function")
    if isinstance(given, Mask):
        return given
    if "q_offset" not in options:  # an early release of transformers 5
        return masking_utils.eager_mask(**options)
    keys, first_key, size = options["kv_length"], options.get("kv_offset", 0), options.get("local_size")
    end = options["q_offset"] + options["q_length"] - first_key
    is_on_device, config = isinstance(end, Tensor), options.get("config")
    is_static_step = (
        is_on_device and options["q_length"] == 1 and function is masking_utils.causal_mask_function
    )
    is_full = options.get("allow_is_bidirectional_skip", False)
    is_causal = is_static_step or options.get("allow_is_causal_skip", False)
    is_window = (
        size == getattr(config, "sliding_window", None) != getattr(config, "attention_chunk_size", None)
    )

    if is_causal and (size is None or is_window) and (is_on_device or end <= keys):
        lengths = None
        if is_on_device:
            lengths = end.to(torch.int32).expand(options["batch_size"])
        elif end < keys:
            lengths = torch.full((options["batch_size"],), end, dtype=torch.int32, device=options["device"])
        if given is None or is_on_device or given.shape[-1] >= first_key + end:
            return Mask(True, size, lengths, _padding(given, keys, first_key))
    elif is_full and (size is None or (is_window and not is_on_device and end == keys)):
        if given is None or given.shape[-1] >= first_key + keys:
            mask = Mask(False, None if size is None else size + 1, None, _padding(given, keys, first_key))
            return None if size is None and mask.padding is None else mask
    return masking_utils.eager_mask(**options)


def _obstacle(q: Tensor, k: Tensor, v: Tensor, dropout: float, biases: dict[str, Tensor]) -> str | None:
    if dropout:
        return "it has dropout"
    if biases and torch.is_grad_enabled() and any(x.requires_grad for x in biases.values()):
        return "its bias needs a gradient"
    if not (q.is_cpu or q.is_cuda) or not (q.dtype in HALVES or q.dtype is torch.float32):
        return f"it is {q.dtype} on {q.device}"
    if q.shape[0] != k.shape[0] or q.shape[3] > _LONGEST_HEAD or v.shape[3] > _LONGEST_HEAD:
        return f"its queries are {list(q.shape)} and its values {list(v.shape)}"
    return None


def _mask_options(mask: Mask, inputs: dict[str, Any]) -> dict[str, Any]:
    """Adds to `inputs` what the expression names."""
    terms = []
    if mask.window is not None:
        inputs["window"] = mask.window
        terms.append("row - col < window" if mask.causal else "abs(row - col) < window")
    if mask.padding is not None:
        inputs["counts"] = mask.padding
        terms.append("counts")
    return {"causal": mask.causal, "k_lengths": mask.lengths, "mask": " and ".join(terms) or None}


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """`s_aux` has each head's sink: the score of one more key, whose value is zero."""
    for name in _FOREIGN_OPTIONS:
        if others.get(name) is not None:
            raise NotImplementedError(f"this model's attention takes `{name}`, which tilewright's does not")
    inputs: dict[str, Any] = {} if position_bias is None else {"position_bias": position_bias}
    if isinstance(attention_mask, Tensor) and attention_mask.is_floating_point():
        inputs["bias"] = attention_mask

    if reason := _obstacle(query, key, value, dropout, inputs):
        if softcap is not None or s_aux is not None:
            raise NotImplementedError(
                f"tilewright cannot serve this attention, since {reason}, and PyTorch's has no softcap or "
                'sinks: use attn_implementation="eager"'
            )
        if not torch.compiler.is_compiling():
            warnings.warn(f"attention stays on PyTorch: {reason}", UnservedWarning, stacklevel=2)
        dense = attention_mask.dense(query, key) if isinstance(attention_mask, Mask) else attention_mask
        others |= {
            "dropout": dropout,
            "scaling": scaling,
            "is_causal": is_causal,
            "position_bias": position_bias,
        }
        return sdpa_attention_forward(module, query, key, value, dense, **others)

    terms = ["acc" if softcap is None else f"{softcap} * tanh(acc / {softcap})", *inputs]
    options: dict[str, Any] = {}
    if isinstance(attention_mask, Mask):
        options = _mask_options(attention_mask, inputs)
    elif "bias" in inputs:
        # The lowest value hides a key. Merely added, it would give a query that sees none wrong gradients.
        options = {"mask": f"bias != {torch.finfo(inputs['bias'].dtype).min}"}
    elif attention_mask is not None:
        options = {"mask": attention_mask.bool()}
    elif query.shape[2] > 1 and (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        options = {"causal": True}
        if query.shape[2] != key.shape[2]:  # the first query meets the first key, as in SDPA
            options, inputs["shift"] = {"mask": "col <= row - shift"}, key.shape[2] - query.shape[2]
    options |= {"scale": scaling, "score": None if terms == ["acc"] else " + ".join(terms), "inputs": inputs}

    if s_aux is None:
        y = attention(query, key, value, **options)
    else:
        y, lse = attention(query, key, value, **options, return_lse=True)
        y = (y * torch.sigmoid(lse - s_aux.view(-1, 1)).unsqueeze(3)).to(y.dtype)
    return y.transpose(1, 2).contiguous(), None


AttentionInterface.register(_NAME, attend)
masking_utils.AttentionMaskInterface.register(_NAME, make_mask)
