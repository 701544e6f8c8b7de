"""The pass over Inductor's graphs, forward and backward, that turns PyTorch's products into tilewright's.

It comes after Inductor has recognized attention, and before it has chosen any kernel.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import pattern_matcher
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

from . import _routes
from ._fusion import fuse_epilogues

aten = torch.ops.aten

_ROUTES: dict[Any, Callable[..., Any]] = {
    getattr(aten, name).default: getattr(_routes, name)
    for name in ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")
}


def _lower(node: fx.Node) -> None:
    """Traces the route that `accelerate` would take, and puts the trace in the node's place."""
    sources = node.all_input_nodes

    def route(*values: Any) -> Any:
        arguments, options = fx.map_arg((node.args, node.kwargs), dict(zip(sources, values, strict=True)).get)
        return _ROUTES[node.target](*arguments, **options)

    match: Any = pattern_matcher.CallFunctionVarArgs(node.target).match(node)
    match.replace_by_example(route, sources, run_functional_passes=False)


class TakeProducts(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        for node in [node for node in graph.nodes if node.target in _ROUTES]:
            if node.all_input_nodes[0].meta["val"].device.type in ("cpu", "cuda"):
                with suppress(*_routes.REFUSALS):
                    _lower(node)
        fuse_epilogues(graph)

    def uuid(self) -> bytes:
        return get_hash_for_files(tuple(sorted(map(str, Path(__file__).parent.glob("*.py")))))
