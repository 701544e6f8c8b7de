"""The custom operators, with their rules for autograd, fake tensors and autocast, and a way round them.

PyTorch's dispatcher costs more than a small product does, so `run` skips it when nobody is watching.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from . import _formula
from ._product import MATMUL, Conv, Experts, Form, Matmul, Product, QuantizedMatmul

_SCHEMA = (
    "Tensor a, Tensor b, Tensor[] tensors, Scalar[]? integers, Scalar[]? reals, str names, str epilogue, "
    "str epilogue2, ScalarType? dtype, str precision"
)
_FORMS: dict[type[Form], tuple[str, str]] = {
    Matmul: ("matmul", ""),
    QuantizedMatmul: ("quantized_matmul", ", str format, int[] shape, bool transposed"),
    Experts: (
        "experts",
        ", Tensor? gate, Tensor? choices, Tensor? ends, bool combine, int? experts, str format, int[] shape, "
        "bool transposed",
    ),
    Conv: (
        "conv",
        ", str kind, int[] stride, int[] before, int[] after, int[] output_padding, int[] dilation, "
        "int groups, SymInt[] shape, bool channels_last",
    ),
}
_SHARED_ARGUMENTS = _SCHEMA.count(",") + 1
PLAIN = {Tensor, torch.nn.Parameter}

OPERATORS: dict[tuple[type[Form], bool], Any] = {}  # by form, and by whether there are two outputs


def operator_call(p: Product) -> tuple[Any, tuple[Any, ...]]:
    """`torch.export` can save no list of scalars that is empty, or that mixes integers and reals."""
    names = p.names.split()
    scalars = list(zip(names[len(p.tensors) :], p.scalars, strict=True))
    integers = {name: x for name, x in scalars if isinstance(x, int | torch.SymInt)}
    reals = {name: x for name, x in scalars if name not in integers}
    inputs = list(p.tensors), list(integers.values()) or None, list(reals.values()) or None
    names = [*names[: len(p.tensors)], *integers, *reals]
    return OPERATORS[type(p.form), p.epilogue2 != ""], (p.a, p.b, *inputs, " ".join(names), *p[6:], *p.form)


def product_of(form: type[Form], arguments: Sequence[Any]) -> Product:
    a, b, tensors, integers, reals, *settings = arguments[:_SHARED_ARGUMENTS]
    scalars = [*(integers or ()), *(reals or ())]
    return Product(form(*arguments[_SHARED_ARGUMENTS:]), a, b, tensors, scalars, *settings)


def _dispatch(p: Product) -> Any:
    operator, arguments = operator_call(p)
    return operator(*arguments)


def is_observed() -> bool:
    """Whether a compiler, autocast or a dispatch mode expects to see each operator."""
    return (
        torch.compiler.is_compiling() or _C._is_any_autocast_enabled() or _C._len_torch_dispatch_stack() > 0
    )


def is_transformed() -> bool:
    return forward_ad._current_level >= 0 or _C._are_functorch_transforms_active() or torch.jit.is_tracing()


def _factors(p: Product) -> tuple[Tensor, ...]:
    """The tensors that may have gradients."""
    if type(p.form) is Experts and p.form.gate is not None:
        return p.a, p.b, p.form.gate, *p.tensors
    return p.a, p.b, *p.tensors


def _needs_dispatcher(factors: tuple[Tensor, ...]) -> bool:
    return is_observed() or factors[0].is_meta or not PLAIN.issuperset(map(type, factors))


def _needs_gradient(factors: tuple[Tensor, ...]) -> bool:
    return torch.is_grad_enabled() and _C._any_requires_grad(*factors)


def is_unwatched(*tensors: Tensor) -> bool:
    """Whether `run` would only compute a product of these, so that a caller in a hurry may do that itself."""
    return not (_needs_dispatcher(tensors) or is_transformed() or _needs_gradient(tensors))


def refuse_transforms() -> None:
    if is_transformed():
        raise NotImplementedError(
            "tilewright has no rules for forward-mode autograd, torch.func or torch.jit"
        )


def run(p: Product) -> Any:
    refuse_transforms()
    factors = _factors(p)
    if _needs_dispatcher(factors):
        return _dispatch(p)
    return _record(p) if _needs_gradient(factors) else p.compute()


# ---- Autograd ----

_OF_FULL_RANGE = torch.bfloat16, torch.float32, torch.float64  # for sums that an epilogue has yet to read


def _below_autograd(p: Product) -> Any:
    with _C._AutoDispatchBelowAutograd():
        return _dispatch(p)


def _record_whole(p: Product) -> Any:
    """An epilogue's derivative needs the sums. They leave as a second output, if that is free."""
    if p.epilogue2 or _formula.is_sum(p.epilogue):
        return _Differentiable.apply(p, p.a, p.b, *p.tensors)
    return _record_whole(p._replace(epilogue2="acc"))[0]


def _record(p: Product) -> Any:
    """The backward pass needs what a gate and combining would never store, so each is a step of its own."""
    form = p.form
    if not isinstance(form, Experts):
        return _record_whole(p)
    if form.gate is not None:
        plain = form._replace(gate=None) if form.routing is not None else MATMUL
        each = plain._replace(combine=False) if isinstance(plain, Experts) else plain
        kept = p.result_type() if p.result_type() in _OF_FULL_RANGE else torch.float32
        sums = run(Product(each, p.a, form.gate, dtype=kept, precision=p.precision))
        return run(p._replace(form=plain, tensors=[sums, *p.tensors], names=f"gate {p.names}"))
    if form.combine:
        return run(p._replace(form=form._replace(combine=False))).sum(1)
    if p.tensors and not form.experts:
        p = p._replace(tensors=form.by_row(p))
    return _record_whole(p)


def _aligned(p: Product, tensor: Tensor) -> Tensor:
    """An input as PyTorch would broadcast it: in a convolution, a vector runs along the channels."""
    if isinstance(p.form, Conv) and tensor.ndim == 1:
        return tensor.view(-1, *[1] * (p.a.ndim - 2))
    if isinstance(p.form, Experts) and not p.form.experts:  # by_row() has left the experts' axis
        return tensor[0]
    return tensor


def _through_sum(p: Product, grad: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
    return [grad] + [
        grad.sum_to_size(_aligned(p, tensor).shape).view(tensor.shape) if wanted else None
        for tensor, wanted in zip(p.tensors, needed, strict=True)
    ]


def _through_epilogues(p: Product, acc: Tensor, grads: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
    """The gradients of the sums and then of each tensor input."""
    twice = torch.is_grad_enabled()
    with torch.enable_grad():
        # Each is a new alias, so that autograd stops there and follows no path between them.
        acc, *tensors = leaves = [
            x.view_as(x) if twice and x.requires_grad else x.detach().requires_grad_(wanted)
            for x, wanted in zip((acc, *p.tensors), (True, *needed), strict=True)
        ]
        inputs = p._replace(tensors=[_aligned(p, x) for x in tensors]).inputs()
        if isinstance(p.form, Experts) and p.form.choices is not None and not p.form.experts:
            inputs["row"] = torch.arange(acc.shape[:2].numel(), device=acc.device).view(*acc.shape[:2], 1)
        outputs, seeds = [acc], [grads[1] if p.epilogue2 == "acc" else None]
        for text, grad in zip((p.epilogue, p.epilogue2), grads[: 2 - (p.epilogue2 == "acc")], strict=False):
            outputs.append(_formula.evaluate(text, acc, inputs).expand_as(acc))
            seeds.append(grad)
    live = [(x, seed) for x, seed in zip(outputs, seeds, strict=True) if seed is not None and x.requires_grad]
    if not live:
        return [None] * len(leaves)
    wanted = [x for x in leaves if x.requires_grad]
    outputs, seeds = [x for x, _ in live], [seed for _, seed in live]
    found = iter(torch.autograd.grad(outputs, wanted, seeds, create_graph=twice, allow_unused=True))
    return [next(found) if x.requires_grad else None for x in leaves]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, p: Product, *tensors: Tensor) -> Any:
        result = _below_autograd(p) if _needs_dispatcher(_factors(p)) else p.compute()
        ctx.set_materialize_grads(False)
        routing = p.form.routing if isinstance(p.form, Experts) else None  # so that a write to it is noticed
        ctx.save_for_backward(*tensors, result[1] if p.epilogue2 == "acc" else None, routing)
        ctx.form, ctx.settings = p.form, p[4:]
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        a, b, *tensors, acc, _ = ctx.saved_tensors
        p = Product(ctx.form, a, b, tensors, *ctx.settings)
        needed = ctx.needs_input_grad[1:]

        def multiply(form: Form, left: Tensor, right: Tensor) -> Any:
            return run(Product(form, left, right, precision=p.precision))

        if all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        if p.epilogue2:
            acc = multiply(p.form, a, b) if acc is None else acc
            grad, *of_inputs = _through_epilogues(p, acc, grads, needed[2:])
        else:
            grad, *of_inputs = _through_sum(p, grads[0], needed[2:])
        of_operands = [
            p.form.gradient(of_b, grad, a, b, multiply) if needed[of_b] and grad is not None else None
            for of_b in (False, True)
        ]
        return None, *of_operands, *of_inputs


# ---- Registration ----


def _autograd(p: Product) -> Any:
    return _record(p) if _needs_gradient(_factors(p)) else _below_autograd(p)


def _autocast(device: str, p: Product) -> Any:
    dtype = torch.get_autocast_dtype(device)

    def cast(x: Tensor) -> Tensor:
        return x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x

    a, b = cast(p.a), cast(p.b)
    if isinstance(p.form, Experts) and p.form.gate is not None:
        p = p._replace(form=p.form._replace(gate=cast(p.form.gate)))
    with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(getattr(_C.DispatchKey, f"Autocast{device.upper()}"))):
        return _dispatch(p._replace(a=a, b=b))


def _define(form: type[Form], pair: bool) -> None:
    def kernel(rule: Any) -> Any:
        return lambda *arguments: rule(product_of(form, arguments))

    base, own_schema = _FORMS[form]
    name, returns = (f"{base}.pair", "(Tensor, Tensor)") if pair else (base, "Tensor")
    LIBRARY.define(f"{name}({_SCHEMA}{own_schema}) -> {returns}", tags=torch.Tag.pt2_compliant_tag)
    torch.library.register_fake(f"tilewright::{name}", kernel(Product.empty), lib=LIBRARY)
    LIBRARY.impl(name, kernel(_autograd), "Autograd")
    for device in ("cpu", "cuda"):
        LIBRARY.impl(name, kernel(Product.compute), device.upper())
        LIBRARY.impl(name, kernel(partial(_autocast, device)), f"Autocast{device.upper()}")
    OPERATORS[form, pair] = getattr(getattr(torch.ops.tilewright, base), "pair" if pair else "default")


LIBRARY = torch.library.Library("tilewright", "DEF")
for _form in _FORMS:
    _define(_form, pair=False)
    _define(_form, pair=True)
