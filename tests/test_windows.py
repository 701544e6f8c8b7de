"""The DLL, the command and the model example for Windows, under Wine. `.ci/run windows` runs this."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
BUILD = ROOT / os.environ.get("TILEWRIGHT_WINDOWS_BUILD", "")
FOREIGN = "é ж 日 🙂"  # no code page has all of these

pytestmark = pytest.mark.skipif(BUILD == ROOT, reason="needs the build that `.ci/run windows` makes")


def run(program: str, *arguments: object, status: int = 0) -> str:
    done = subprocess.run(["wine", BUILD / f"{program}.exe", *map(str, arguments)], capture_output=True)
    text = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == status, text
    return text


def test_the_dll_exports_the_header_and_needs_only_the_system() -> None:
    table = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", BUILD / "tilewright.dll"], text=True)
    native = subprocess.check_output(
        ["nm", "-D", "--defined-only", ROOT / "build/libtilewright.so"], text=True
    )
    exported = set(re.findall(r"^\t\[ *\d+\] (\w+)$", table, re.MULTILINE))
    assert "tw_matmul" in exported
    assert exported == set(re.findall(r" T (tw_\w+)", native))
    needed = {name.lower() for name in re.findall(r"DLL Name: (.+)", table)}
    assert {name for name in needed if not name.startswith("api-ms-win-crt-")} == {
        "kernel32.dll",
        "advapi32.dll",
    }


@pytest.mark.parametrize("isa", ["", "portable"])
def test_the_command_checks_the_cpu(isa: str, monkeypatch: pytest.MonkeyPatch) -> None:
    if isa:
        monkeypatch.setenv("TILEWRIGHT_ISA", isa)
    report = run("tilewright", "check", "--device", "cpu")
    assert " on Windows 10." in report
    assert re.search(r"^[1-9]\d* right, 0 failed", report, re.MULTILINE)


def test_the_command_multiplies_files_with_foreign_names(tmp_path: Path) -> None:
    a = np.arange(256, dtype=np.uint8).reshape(16, 16)  # every byte, of which text files change some
    source, result = tmp_path / f"{FOREIGN}.npy", tmp_path / f"{FOREIGN} out.npy"
    np.save(source, a)
    result.write_text("an earlier file")
    run("tilewright", "matmul", source, source, "-o", result)
    assert (np.load(result) == a.astype(int) @ a).all()
    assert set(tmp_path.iterdir()) == {source, result}
    assert FOREIGN in run(
        "tilewright", "matmul", source, tmp_path / f"no {FOREIGN}.npy", "-o", result, status=1
    )


def test_tuning_results_go_to_the_users_folder(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("TILEWRIGHT_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    run("tilewright", "tune", "f32:64x64", "f32:64x64", "--device", "cpu", "--seconds", 0.1)
    listing = run("tilewright", "cache")
    assert "AppData\\Local/tilewright" in listing
    assert "tuning results: 1" in listing
    assert "tuning results: 0" in run("tilewright", "cache", "clear")


def test_the_simulator_is_refused_by_name() -> None:
    refusal = run("tilewright", "matmul", "f32:8x8", "f32:8x8", "--time", "--device", "sim:sm_80", status=1)
    assert "the simulator needs a C compiler, which the library cannot start on Windows" in refusal


def test_the_model_example_agrees_with_linux(tmp_path: Path) -> None:
    sys.path.insert(0, str(ROOT))
    from bench import random_gguf

    shape = random_gguf.Shape(
        layers=2, width=256, heads=4, kv_heads=2, hidden=512, vocabulary=300, is_tied=True
    )
    model, ours, theirs = tmp_path / f"{FOREIGN}.gguf", tmp_path / "windows", tmp_path / "linux"
    random_gguf.write(model, random_gguf.keys_of(shape), random_gguf.tensors_of(shape, "Q4_K_M"))
    words = ["--device", "cpu", "--exact", "--tokens", "8", str(model), f"ab {FOREIGN}"]
    run("llama", "--logits", ours, *words)
    subprocess.run([ROOT / "build/llama", "--logits", theirs, *words], check=True, capture_output=True)
    got, wanted = np.fromfile(ours, np.float32), np.fromfile(theirs, np.float32)
    assert got.size == wanted.size == 8 * shape.vocabulary
    assert np.abs(got - wanted).max() < 1e-4 * np.abs(wanted).max()
