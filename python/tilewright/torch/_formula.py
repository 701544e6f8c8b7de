"""Epilogues in PyTorch's own operations, for autograd to differentiate."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TOKEN = re.compile(r"([A-Za-z_]\w*)|([\d.]+(?:[eE][-+]?\d+)?)|\s")
_COMMON = ("abs", "round", "exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "relu", "clamp")
_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _COMMON},
    "where": lambda condition, x, y: torch.where(condition != 0, x, y),
    "min": torch.minimum,
    "max": torch.maximum,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}


@lru_cache(maxsize=256)
def _parse(text: str) -> ast.expr:
    """The language is Python's once names, which may be keywords, and numbers are spelt safely."""

    def respell(token: re.Match[str]) -> str:
        return f"_{token[1]}" if token[1] else repr(float(token[2])) if token[2] else ""

    return ast.parse(_TOKEN.sub(respell, text), mode="eval").body


def names_in(text: str) -> set[str]:
    return {token[1] for token in _TOKEN.finditer(text) if token[1]}


def is_sum(text: str) -> bool:
    """Whether it adds inputs to `acc`, each once, so that no derivative depends on a value."""
    terms = [term.strip() for term in text.split("+")]
    return "acc" in terms and sorted(terms) == sorted(names_in(text) - {"row", "col"})


def evaluate(text: str, acc: Tensor, inputs: dict[str, Any]) -> Tensor:
    """Tensors among the inputs must broadcast to `acc` by PyTorch's rule."""

    def tensor(value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return (
                value
                if value.is_floating_point()
                else value.to(torch.promote_types(acc.dtype, torch.float32))
            )
        return acc.new_full((), value, dtype=torch.float64)  # with no axes, it widens nothing

    def value_of(node: ast.expr) -> Tensor:
        match node:
            case ast.Constant(number):
                return tensor(number)
            case ast.Name("_acc"):
                return acc
            case ast.Name("_row") if "row" not in inputs:
                return tensor(torch.arange(acc.shape[-2], device=acc.device).unsqueeze(1))
            case ast.Name("_col"):
                return tensor(torch.arange(acc.shape[-1], device=acc.device))
            case ast.Name(name):
                return tensor(inputs[name[1:]])
            case ast.UnaryOp(op, x):
                return _FUNCTIONS[type(op)](value_of(x))
            case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]):
                return tensor(_FUNCTIONS[type(op)](value_of(x), value_of(y)))
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name[1:]](*map(value_of, arguments))
        raise ValueError(f"epilogue is {text!r}, which cannot be differentiated")

    return value_of(_parse(text))
