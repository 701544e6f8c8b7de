"""Runs the code in the README and the manual, and follows their links.

A page's `python` blocks run in order in one process, which starts with `np`, `tw` and two small matrices, `a`
and `b`. A `c` block with a main() is a program; a page's other `c` blocks are the statements of one more. In
an `sh` block, the lines that start with `tilewright` run among a few .npy files. A word after the language,
as in `c fragment` or `python gpu`, says why a block cannot be run here.
"""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PYTHON_START = """import numpy as np, tilewright as tw
a, b = np.ones((32, 64), np.float32), np.ones((64, 48), np.float32)
"""
C_START = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "tilewright"))
FILES = {"a": (32, 64), "b": (64, 48), "bias": (48,), "x": (2, 3, 16, 16), "w": (8, 3, 3, 3)}


def blocks(page, info):
    return re.findall(rf"^```(?:{info})\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh|bash|console")).replace("\\\n", "").splitlines()
    return [line.removeprefix("$ ") for line in lines if re.match(r"(\$ )?(build/)?tilewright ", line)]


def pages_with(find):
    marks = {page: [] if page.name == "README.md" else [pytest.mark.slow] for page in PAGES if find(page)}
    return pytest.mark.parametrize(
        "page", [pytest.param(page, marks=marks[page], id=page.name) for page in marks]
    )


@pytest.fixture
def run(tmp_path):
    paths = {"PATH": f"{BUILD}:{os.environ['PATH']}", "PYTHONPATH": str(BUILD / "python")}
    environment = os.environ | paths | {"TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache")}

    def run(*command, source=None):
        done = subprocess.run(
            command, input=source, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"

    return run


@pages_with(lambda page: blocks(page, "python.*?"))
def test_python(page, run, tmp_path):
    for block in blocks(page, r"python \w+"):
        ast.parse(block)
    (tmp_path / "page.py").write_text(PYTHON_START + "".join(blocks(page, "python")))
    run(sys.executable, "page.py")


@pages_with(lambda page: blocks(page, "c"))
def test_c(page, run):
    programs = [block for block in blocks(page, "c") if " main(" in block]
    if statements := [block for block in blocks(page, "c") if block not in programs]:
        # Each opens a scope, so that it may use the names before it or declare them again.
        body = "".join("{\n" + block for block in statements) + "}" * len(statements)
        programs.append(f"{C_START}int main(void) {{{body}}}\n")
    for program in programs:
        flags = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltilewright", "-lm"]
        run("cc", "-std=c11", "-Wall", "-Werror", "-Wno-unused", "-xc", "-", *flags, source=program)
        run("./a.out")


@pages_with(commands)
def test_commands(page, run, tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    for name, shape in FILES.items():
        np.save(tmp_path / name, np.ones(shape, np.float32))
    for line in commands(page):
        run("sh", "-c", line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
