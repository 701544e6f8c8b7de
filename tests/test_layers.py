"""Holds the include graph to the drawing in docs/architecture.md."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]

# The parts that each part may include, besides itself. A part is a folder with all that is in it.
BELOW_DEVICES = {"src/expr", "src/core", "src/shared", "include"}
MAY_INCLUDE = {
    "python": {"include"},
    "cli": {"include"},
    "blas": {"include"},
    "src/ops": {"src/plan", *BELOW_DEVICES},
    "src/user": {"src/plan", "src/gpu", "src/cpu", "src/translate", "kernels", *BELOW_DEVICES},
    "src/plan": BELOW_DEVICES,
    "src/quantized": BELOW_DEVICES,
    "src/cpu": BELOW_DEVICES,
    "src/gpu": {"kernels", "src/translate", *BELOW_DEVICES},
    "src/translate": {"src/core", "src/shared", "include"},
    "src/expr": {"src/core", "src/shared", "include"},
    "src/core": {"src/shared", "include"},
    "kernels": {"src/shared"},
    "src/shared": set(),
    "include": set(),
    "src": {"src/cpu", "src/gpu", *BELOW_DEVICES},  # devices.c
}


def part_of(path):
    return next(part for part in MAY_INCLUDE if path.is_relative_to(part))


def included_by(path):
    """A kernel's "dialect.h" and the like stand for every driver's file of that name."""
    for name in re.findall(r'^#include "(.+)"', (ROOT / path).read_text(), re.MULTILINE):
        places = [[path.parent], [Path("include"), Path("src"), Path("kernels")], DIALECTS]
        found = (
            [folder / name for folder in folders if (ROOT / folder / name).exists()] for folders in places
        )
        files = next(filter(None, found), None)
        assert files, f"{path} includes {name}, which was not found"
        yield from files


DIALECTS = [path.parent.relative_to(ROOT) for path in ROOT.glob("kernels/*/dialect.h")]
FILES = {path.relative_to(ROOT) for part in MAY_INCLUDE for path in (ROOT / part).rglob("*.[ch]")}


def test_nothing_includes_upward():
    edges = [(path, header) for path in FILES for header in included_by(path)]
    allowed = {part: {part, *below} for part, below in MAY_INCLUDE.items()}
    assert len(edges) > len(FILES) > 100
    assert [f"{path} -> {to}" for path, to in edges if part_of(to) not in allowed[part_of(path)]] == []


def test_plans_name_no_slot_or_argument_of_a_product():
    names = re.compile(r"\b(?:TW_A|TW_B|TW_OUT2?|TW_FIRST_INPUT|TW_CONV_\w+|tw_convolution|tw_args \*)\b")
    texts = {path.name: path.read_text() for path in (ROOT / "src/plan").iterdir()}
    assert texts
    assert {name: found for name, text in texts.items() if (found := names.findall(text))} == {}


def test_no_folders_or_headers_include_one_another():
    for node_of in (lambda path: str(path.parent), str):
        graph = TopologicalSorter()
        for path in FILES:
            graph.add(node_of(path), *{node_of(header) for header in included_by(path)} - {node_of(path)})
        graph.prepare()  # raises CycleError, which lists the cycle
