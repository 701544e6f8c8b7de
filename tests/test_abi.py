"""Holds the exported symbols, the functions' types, the constants and the structs' layout against abi.txt.

A released line of the record is never changed or removed. After adding to the header, run this file to add
its lines: `python tests/test_abi.py`.
"""

import json
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEADER, RECORD = ROOT / "include" / "tilewright.h", ROOT / "tests" / "abi.txt"


def output(*command, source=None):
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def declarations(kind):
    tree = json.loads(output("clang", "-std=c11", "-fsyntax-only", "-Xclang", "-ast-dump=json", HEADER))
    return [node for node in tree["inner"] if node["kind"] == kind]


def members(node, kind):
    return [member for member in node.get("inner", []) if member["kind"] == kind]


def functions():
    public = [node for node in declarations("FunctionDecl") if members(node, "VisibilityAttr")]
    return {node["name"]: node["type"]["qualType"] for node in public}


def describe_header():
    prints = [f'puts("function {name}: {signature}");' for name, signature in functions().items()]
    for node in declarations("TypedefDecl"):
        if node["name"].startswith("tw_") and not node["type"]["qualType"].endswith(node["name"]):
            prints.append(f'puts("type {node["name"]}: {node["type"]["qualType"]}");')
    for node in declarations("EnumDecl"):
        for name in (member["name"] for member in members(node, "EnumConstantDecl")):
            prints.append(f'printf("constant {name} = %d\\n", {name});')
    for node in declarations("RecordDecl"):
        for field in members(node, "FieldDecl") if node.get("name", "").startswith("tw_") else []:
            struct, name, kind = node["name"], field["name"], field["type"]["qualType"]
            prints.append(f'printf("field {struct}.{name} at %zu: {kind}\\n", offsetof({struct}, {name}));')
    source = f'#include <stdio.h>\n#include "{HEADER}"\nint main(void) {{{"".join(prints)}}}'
    with tempfile.TemporaryDirectory() as folder:
        output("clang", "-xc", "-", "-o", f"{folder}/describe", source=source)
        # Versions of clang spell these types differently.
        return output(f"{folder}/describe").replace("_Bool", "bool").replace(" [", "[").splitlines()


def exported(path):
    return {line.split()[-1] for line in output("nm", "-D", "--defined-only", path).splitlines()}


def test_the_header_matches_the_record():
    recorded, described = set(RECORD.read_text().splitlines()), set(describe_header())
    assert recorded - described == set(), "these are gone or changed, which breaks programs already built"
    assert described - recorded == set(), "these are new: run `python tests/test_abi.py`"


def test_the_library_exports_the_headers_functions_and_nothing_else():
    assert exported(ROOT / "build" / "libtilewright.so") == functions().keys()


def test_the_extension_exports_only_its_entry():
    assert exported(ROOT / "build" / "python" / "tilewright" / "_core.abi3.so") == {"PyInit__core"}


def test_the_static_library_claims_no_name_without_the_prefix():
    lines = output("nm", "--extern-only", "--defined-only", ROOT / "build" / "libtilewright.a").splitlines()
    names = [line.split()[2] for line in lines if len(line.split()) == 3]
    assert "tw_matmul" in names and [name for name in names if not name.lower().startswith("tw_")] == []


if __name__ == "__main__":
    RECORD.write_text("\n".join(describe_header()) + "\n")
