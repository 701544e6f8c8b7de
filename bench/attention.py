"""The rows of attention.csv, and their peers. A backward row times the forward pass too."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilewright as tw

from .case import Binder, Call, Case, Operands, allow_tf32, fill_randomly
from .rows import COMPILED, Row, Settings, is_expression

WINDOW, CAP = 1024, 30
OPTIONS: dict[str, dict[str, Any]] = {
    "full": {},
    "causal": {"causal": True},
    "window": {"causal": True, "mask": f"row - col < {WINDOW}"},
    "softcap": {"causal": True, "score": f"{CAP} * tanh(acc / {CAP})"},
}
BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
GRADIENTS = ("dq", "dk", "dv")
BACKWARD_WORK = 2.5  # five products for the forward pass's two
BACKWARD_SLACK = 4  # the gradients are differences, of terms that were rounded to 16 bits

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def capped(scores: Tensor, *_: Tensor) -> Tensor:
    return CAP * torch.tanh(scores / CAP)


class AttentionCase(Case):
    """With a `page` size, tilewright reads shuffled pages, and its peer is itself without them."""

    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings, row["dtype"], row["dtype"])
        self.function, self.form, self.page = tw.attention, row["form"], int(row.get("page") or 0)
        self.is_backward = row["pass"] == "backward"
        batch, heads, kv_heads, self.queries, self.keys, d = (
            int(row[key]) for key in ("batch", "heads", "kv_heads", "queries", "keys", "d")
        )
        self.q_shape, self.k_shape = (batch, heads, self.queries, d), (batch, kv_heads, self.keys, d)
        reach = (torch.arange(self.keys - self.queries, self.keys) + 1).clamp(
            0, WINDOW if self.form == "window" else None
        )
        pairs = self.queries * self.keys if self.form == "full" else int(reach.sum())
        self.flops = int(4 * batch * heads * pairs * d * (1 + BACKWARD_WORK * self.is_backward))
        if self.is_backward:
            self.results, self.tolerance = GRADIENTS, BACKWARD_SLACK * self.tolerance

    # ---- Operands ----

    def blank(self) -> Operands:
        empty = partial(torch.empty, dtype=self.dtype, device=self.device)
        of_queries, of_keys = (("dy", "dq"), ("dk", "dv")) if self.is_backward else ((), ())
        operands = {name: empty(self.q_shape) for name in ("q", "out", *of_queries)}
        operands |= {name: empty(self.k_shape) for name in ("k", "v", *of_keys)}
        batch, kv_heads, keys, d = self.k_shape
        if self.is_backward:
            operands["lse"] = empty(self.q_shape[:3], dtype=torch.float32)
        if self.page:
            count = math.ceil(keys / self.page)
            operands |= {name: empty(batch * count, kv_heads, self.page, d) for name in ("k_pool", "v_pool")}
            operands["pages"] = empty(batch, count, dtype=torch.int32)
            operands["k_lengths"] = empty(batch, dtype=torch.int32)
        return operands

    def random(self) -> Operands:
        operands = self.blank()
        for name in ("q", "k", "v", "dy")[: 3 + self.is_backward]:
            fill_randomly(operands[name])
        if self.page:
            pages = operands["pages"]
            pages.copy_(torch.randperm(pages.numel()).view_as(pages))
            operands["k_lengths"].fill_(self.keys)
            for name in "kv":
                padded = F.pad(operands[name], (0, 0, 0, -self.keys % self.page))
                operands[f"{name}_pool"][pages] = padded.unflatten(2, (-1, self.page)).transpose(1, 2)
        return operands

    def traffic(self, operands: Operands) -> int:
        return super().traffic({name: x for name, x in operands.items() if not name.endswith("_pool")})

    # ---- tilewright ----

    def options(self, **outputs: Any) -> dict[str, Any]:
        """On the CPU a new result costs a fault for each page. The peer must pay that, so we do too."""
        return OPTIONS[self.form] | ({} if self.settings.device == "cpu" else outputs)

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        x, options = operands, self.options(out=operands["out"])
        if self.page:
            return (x["q"], x["k_pool"], x["v_pool"]), options | {
                name: x[name] for name in ("pages", "k_lengths")
            }
        return (x["q"], x["k"], x["v"]), options | ({"out2": x["lse"]} if self.is_backward else {})

    def ours(self, operands: Operands, **forced: Any) -> Call:
        forward, x = super().ours(operands, **forced), operands
        if not self.is_backward:
            return forward
        options = self.options(out=tuple(x[name] for name in GRADIENTS)) | forced
        return lambda: tw.attention_backward(x["dy"], x["q"], x["k"], x["v"], *forward(), **options)

    def plan(self, operands: Operands, **forced: Any) -> Any:
        """A backward row's is that of its backward pass. Both are compiled."""
        forward = super().plan(operands, **forced)
        if not self.is_backward:
            return forward
        tensors = (operands[name] for name in ("dy", "q", "k", "v", "out", "lse"))
        options = OPTIONS[self.form] | {"device": self.settings.device} | forced
        return tw.explain(tw.attention_backward, *tensors, **options)

    # ---- PyTorch ----

    def sees(self, query: Tensor, key: Tensor) -> Tensor:
        behind = query + (self.keys - self.queries) - key
        return (behind >= 0) & (behind < WINDOW) if self.form == "window" else behind >= 0

    def dense_mask(self) -> Tensor | None:
        if self.form == "full":
            return None
        places = partial(torch.arange, device=self.device)
        return self.sees(places(self.queries)[:, None], places(self.keys))

    def by_products(self) -> Attend:
        mask = self.dense_mask()

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            groups = q.unflatten(1, (k.shape[1], -1)) * q.shape[-1] ** -0.5
            scores = (groups.flatten(2, 3) @ k.mT).unflatten(2, groups.shape[2:4])
            scores = capped(scores) if self.form == "softcap" else scores
            scores = scores if mask is None else scores.masked_fill_(~mask, -math.inf)
            return (scores.softmax(-1).flatten(2, 3) @ v).view_as(q)

        return attend

    def by_sdpa(self, backend: SDPBackend) -> Attend:
        is_causal = self.form == "causal" and self.queries == self.keys
        options = {"is_causal": True} if is_causal else {"attn_mask": self.dense_mask()}

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options)

        return attend

    def by_flex(self) -> Attend:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        torch.compiler.reset()
        sizes = None, None, self.queries, self.keys
        blocks = create_block_mask(lambda _b, _h, query, key: self.sees(query, key), *sizes, self.device)
        return partial(
            torch.compile(flex_attention, dynamic=False, fullgraph=True),
            score_mod=capped if self.form == "softcap" else None,
            block_mask=blocks,
            enable_gqa=self.q_shape[1] != self.k_shape[1],
        )

    def run(self, attend: Attend, x: Operands) -> Any:
        if not self.is_backward:
            return attend(x["q"], x["k"], x["v"])
        leaves = [x[name].detach().requires_grad_() for name in "qkv"]
        return torch.autograd.grad(attend(*leaves), leaves, x["dy"])

    def peers(self) -> dict[str, Binder]:
        if self.page:
            return {
                "unpaged": lambda x: partial(
                    tw.attention, x["q"], x["k"], x["v"], **self.options(out=x["out"])
                )
            }
        if self.device.type == "cpu":
            is_beyond_sdpa = self.form == "softcap"
            ways = (
                {"torch": self.by_products()}
                if is_beyond_sdpa
                else {"flash": self.by_sdpa(BACKENDS["flash"])}
            )
        elif is_expression(self.row):
            ways = {COMPILED: self.by_flex()} if self.settings.compiles_peers else {}
        else:
            ways = {name: self.by_sdpa(backend) for name, backend in BACKENDS.items()}
        return {name: partial(partial, self.run, attend) for name, attend in ways.items()}

    def reference(self, operands: Operands) -> Any:
        """One key head at a time, so that the scores fit."""
        wide, attend = torch.float32 if self.dtype.itemsize == 2 else torch.float64, self.by_products()
        names = ("q", "k", "v", "dy")[: 3 + self.is_backward]
        allow_tf32(False)
        parts = [
            self.run(attend, {name: x.to(wide) for name, x in zip(names, tensors, strict=True)})
            for tensors in zip(*(operands[name].chunk(self.k_shape[1], 1) for name in names), strict=True)
        ]
        return (
            tuple(torch.cat(x, 1) for x in zip(*parts, strict=True))
            if self.is_backward
            else torch.cat(parts, 1)
        )

    def error_scale(self, expected: Tensor) -> Tensor:
        """A query that sees few keys has a larger result, and errs more."""
        squares = expected.square().mean(-1, keepdim=True)
        return expected.abs() + squares.sqrt() + squares.mean((0, 1)).sqrt() + squares.mean().sqrt()
