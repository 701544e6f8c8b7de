"""Reading and making the nodes of Inductor's graphs, each of which carries a fake tensor."""

from typing import Any

import torch
from torch import fx
from torch._inductor.virtualized import V

CONVERT = torch.ops.prims.convert_element_type.default
RESHAPES = (torch.ops.aten.reshape.default, torch.ops.aten.view.default)


def value_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def is_elementwise(node: fx.Node) -> bool:
    return node.target is CONVERT or torch.Tag.pointwise in getattr(node.target, "tags", ())


def emit(graph: fx.Graph, target: Any, *arguments: Any) -> fx.Node:
    node = graph.call_function(target, arguments)
    with V.fake_mode:
        node.meta["val"] = target(*fx.map_arg(arguments, value_of))
    return node
