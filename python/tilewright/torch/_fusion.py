"""Folds the elementwise operations that follow each of tilewright's operators into its epilogue."""

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor import config
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ._formula import names_in
from ._functions import FLOATS, HALVES
from ._nodes import CONVERT, RESHAPES, emit, is_elementwise, value_of
from ._operators import OPERATORS, operator_call, product_of
from ._product import Conv, Experts, Product

aten = torch.ops.aten

_SPELLINGS = {
    **{getattr(aten, name): f"{name}({{}})" for name in ("abs", "exp", "log", "sqrt", "rsqrt", "round")},
    **{getattr(aten, name): f"{name}({{}})" for name in ("tanh", "erf", "sigmoid", "relu")},
    **{aten.add: "({} + {})", aten.sub: "({} - {})", aten.mul: "({} * {})", aten.div: "({} / {})"},
    **{aten.lt: "({} < {})", aten.le: "({} <= {})", aten.gt: "({} > {})", aten.ge: "({} >= {})"},
    **{aten.eq: "({} == {})", aten.ne: "({} != {})", aten.neg: "(-{})", aten.reciprocal: "(1 / {})"},
    **{aten.minimum: "min({}, {})", aten.clamp_max: "min({}, {})", aten.where: "where({}, {}, {})"},
    **{aten.maximum: "max({}, {})", aten.clamp_min: "max({}, {})"},
}
_POWERS = {2: "({0} * {0})", 3: "(({0} * {0}) * {0})"}

# Activations reach this pass in pieces. Whole, they are shorter, and faster on a GPU.
_ACTIVATIONS = {
    "(({0} * 0.5) * (erf(({0} * 0.7071067811865476)) + 1.0))": "gelu({0})",
    "(({0} * 0.5) * (tanh((({0} + ((({0} * {0}) * {0}) * 0.044715)) * 0.7978845608028654)) + 1.0))": (
        "gelu_tanh({0})"
    ),
    "({0} / (exp((-{0})) + 1.0))": "silu({0})",
    "({0} * sigmoid({0}))": "silu({0})",
}
_MAX_OPERATIONS, _MAX_INPUTS = 40, 8  # past these, an epilogue is slower than a kernel of its own


def _same(left: Any, right: Any) -> bool:
    return statically_known_true(sym_eq(left, right))


def _lie_alike(x: Tensor, y: Tensor) -> bool:
    axes = zip(x.shape, x.stride(), y.stride(), strict=False)
    return _same(x.shape, y.shape) and all(_same(side, 1) or _same(i, j) for side, i, j in axes)


class _Region:
    """A product and the nodes after it that its epilogue could compute, with the text of each."""

    def __init__(self, root: fx.Node, product: Product) -> None:
        self.root, self.product, self.out = root, product, value_of(root)
        self.texts = {root: f"({product.epilogue})"}
        self.shapes: dict[fx.Node, Any] = {root: None}  # the argument of the last reshape on the way
        self.inputs: dict[fx.Node, tuple[str, list[int] | None]] = {}  # a name, and a shape if it needs one
        self.downstream = {root}

    def grow(self) -> None:
        node = self.root.next
        while node.op != "root":
            if not self.downstream.isdisjoint(node.all_input_nodes):
                self.downstream.add(node)
                if self.can_hold(node) and (text := self.spell(node)):
                    self.add(node, text)
            node = node.next

    def add(self, node: fx.Node, text: str) -> None:
        for known in self.texts.values():
            for pieces, whole in _ACTIVATIONS.items():
                text = whole.format(known) if text == pieces.format(known) else text
        if text.count("(") <= _MAX_OPERATIONS:
            source = next(x for x in node.all_input_nodes if x in self.texts)
            self.texts[node] = text
            self.shapes[node] = node.args[1] if node.target in RESHAPES else self.shapes[source]

    def can_hold(self, node: fx.Node) -> bool:
        """Whether it has the product's elements, in the same order, and no more precision than the sums."""
        value, sources = value_of(node), [x for x in node.all_input_nodes if x in self.texts]
        if not sources or not isinstance(value, Tensor) or node.kwargs:
            return False
        if (value.dtype == torch.float64) != (self.out.dtype == torch.float64) and value.dtype != torch.bool:
            return False
        if node.target in RESHAPES:
            return self.out.ndim > 0 and not isinstance(self.product.form, Conv)
        if config.emulate_precision_casts and any(value_of(x).dtype in HALVES for x in sources):
            return (
                False  # the caller wants each value rounded to its type, and an epilogue rounds only its last
            )
        return all(_lie_alike(value, value_of(x)) for x in sources)

    def spell(self, node: fx.Node) -> str | None:
        packet, is_float = getattr(node.target, "overloadpacket", None), value_of(node).dtype in FLOATS
        if node.target in RESHAPES or node.target is CONVERT:
            return self.texts.get(node.args[0]) if is_float else None  # type: ignore[arg-type]
        spelling, arguments = _SPELLINGS.get(packet, ""), node.args
        if len(arguments) != spelling.count("{}"):
            spelling = ""
        if node.target is aten.pow.Tensor_Scalar:
            spelling, arguments = _POWERS.get(node.args[1], ""), node.args[:1]  # type: ignore[arg-type]
        if not spelling or not (is_float or any(sign in spelling for sign in "<=>")):
            return None
        terms = [self.term(x, value_of(node)) for x in arguments]
        return spelling.format(*terms) if all(terms) else None

    def term(self, argument: Any, result: Tensor) -> str | None:
        if not isinstance(argument, fx.Node):
            fits = isinstance(argument, int | float) and abs(argument) < 1e38
            return repr(float(argument)) if fits else None
        if argument in self.texts or argument in self.downstream:
            return self.texts.get(argument)
        value = value_of(argument)
        if not isinstance(value, Tensor) or value.device != self.out.device or value.is_complex():
            return None
        is_full = _same(value.shape, result.shape)
        if is_full and is_elementwise(argument) and all(map(is_elementwise, argument.users)):
            return None  # Inductor would never have stored it
        shape = self.shape_for(value, result, is_full)
        if shape == [] or len(self.inputs) >= _MAX_INPUTS:
            return None
        name = f"x{len(self.product.names.split()) + len(self.inputs)}"
        while name in self.product.names.split():
            name += "_"
        name, known_shape = self.inputs.setdefault(argument, (name, shape))
        return name if shape == known_shape else None

    def shape_for(self, value: Tensor, result: Tensor, is_full: bool) -> list[int] | None:
        """What an input must be reshaped to: None if it serves as it is, and [] if nothing will do."""
        if _same(result.shape, self.out.shape):
            return [1, -1] if value.ndim == 1 and isinstance(self.product.form, Conv) else None
        along_rows = value.ndim > 0 and _same(value.shape[-1:], self.out.shape[-1:])
        if _same(value.numel(), 1) or (along_rows and _same(value.numel(), value.shape[-1])):
            return [-1]
        sides = self.out.shape[1:]
        return [-1, *sides] if is_full and all(isinstance(x, int) and x > 0 for x in sides) else []

    def best_cut(self) -> tuple[list[fx.Node], list[fx.Node]]:
        """The longest run of members that is worth fusing, and those of them that are read from outside."""
        members = list(self.texts)
        while len(members) > 1:
            outside = {x: [user for user in x.users if user not in members] for x in members}
            stored = [x for x in members if outside[x]]
            dtypes, count = {value_of(x).dtype for x in stored}, len({self.texts[x] for x in stored})
            # A wider or a second output costs more than it saves, if Inductor still has a kernel to run.
            is_narrow = len(dtypes) == 1 and dtypes <= {x for x in FLOATS if x.itemsize <= self.out.itemsize}
            is_last = not any(is_elementwise(user) for x in stored for user in outside[x])
            if is_narrow and (count == 1 or (count == 2 and is_last)):
                return members, stored
            members.pop()
        return [], []

    def fuse(self) -> None:
        members, stored = self.best_cut()
        texts = list(dict.fromkeys(self.texts[x] for x in reversed(stored)))
        if not texts or (texts == [self.texts[self.root]] and value_of(stored[0]).dtype == self.out.dtype):
            return
        graph, p = self.root.graph, self.product
        used = names_in(" ".join(texts))
        with graph.inserting_before(members[-1].next):
            added = {
                name: emit(graph, aten.reshape.default, node, shape) if shape else node
                for node, (name, shape) in self.inputs.items()
                if name in used
            }
            names = " ".join([*added, *p.names.split()])
            tensors: list[Any] = [*added.values(), *p.tensors]
            p = p._replace(tensors=tensors, names=names, dtype=value_of(stored[0]).dtype)
            target, arguments = operator_call(p._replace(epilogue=texts[0], epilogue2="".join(texts[1:])))
            fused = emit(graph, target, *arguments)
            outputs = [emit(graph, operator.getitem, fused, i) for i in (0, 1)] if texts[1:] else [fused]
            for node in stored:
                output, shape = outputs[texts.index(self.texts[node])], self.shapes[node]
                output = output if shape is None else emit(graph, aten.reshape.default, output, shape)
                node.replace_all_uses_with(output, lambda user: user not in members)
        for node in reversed(members):
            graph.erase_node(node)
        stable_topological_sort(graph)


def _fold_channel_steps(root: fx.Node) -> None:
    """Batch norm at inference adds and multiplies by four vectors. Two, made beforehand, do as well."""
    graph, node = root.graph, root
    steps: list[fx.Node] = []
    while len(node.users) == 1:
        (user,) = node.users
        if user.target is not CONVERT or steps:
            other = (
                user.args[-1] if len(user.args) == 2 and user.args[0] is node and not user.kwargs else None
            )
            is_step = user.target in (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor)
            value = value_of(other) if is_step and isinstance(other, fx.Node) else None
            if not isinstance(value, Tensor) or value.ndim != value_of(root).ndim - 1:
                break
            if not _same(value.numel(), value.shape[0]) or value_of(user).dtype != torch.float32:
                break
            steps.append(user)
        node = user
    if len(steps) < 3 or steps[0].target is aten.mul.Tensor:
        return
    with graph.inserting_before(steps[-1]):
        vectors = [emit(graph, CONVERT, step.args[1], torch.float32) for step in steps]
        shift = emit(graph, aten.mul.Tensor, vectors[0], 1 if steps[0].target is aten.add.Tensor else -1)
        result, scale = steps[0].args[0], None
        for step, vector in zip(steps[1:], vectors[1:], strict=True):
            shift = emit(graph, step.target, shift, vector)
            if step.target is aten.mul.Tensor:
                scale = emit(graph, aten.mul.Tensor, scale, vector) if scale else vector
        result = emit(graph, aten.mul.Tensor, result, scale) if scale else result
        steps[-1].replace_all_uses_with(emit(graph, aten.add.Tensor, result, shift))
    for step in reversed(steps):
        graph.erase_node(step)


def fuse_epilogues(graph: fx.Graph) -> None:
    forms = {target: form for (form, pair), target in OPERATORS.items() if not pair and form is not Experts}
    for node in [node for node in graph.nodes if node.target in forms and value_of(node).dtype in FLOATS]:
        if forms[node.target] is Conv:
            _fold_channel_steps(node)
        region = _Region(node, product_of(forms[node.target], node.args))
        region.grow()
        region.fuse()
