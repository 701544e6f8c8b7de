"""What the drivers assume of vendors' libraries. tests/c/test_cuda.c and the like test what they do."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VULKAN_API = ROOT / "src/gpu/vulkan/api.h"
WEBGPU_API = ROOT / "src/gpu/webgpu/api.h"
INCLUDES = [
    *(Path(folder, "nvidia/cu13/include") for folder in sys.path),
    Path("/usr/local/cuda/include"),
    Path("/usr/include"),
]


@pytest.mark.parametrize(
    "vendor, header, package",
    [
        ("CUDA", "cuda.h", "nvidia-cuda-runtime"),
        ("NVRTC", "nvrtc.h", "nvidia-cuda-nvrtc"),
        ("OPENCL", "CL/cl.h", "opencl-c-headers"),
    ],
)
def test_our_declarations_agree_with_the_vendors_header(vendor, header, package):
    folder = next((folder for folder in INCLUDES if (folder / header).exists()), None)
    if not folder:
        pytest.skip(f"{header} was not found: install {package}")
    options = [
        "-std=c11",
        "-fsyntax-only",
        f"-DCHECK_{vendor}",
        "-Iinclude",
        "-Isrc",
        "-Ikernels",
        "-isystem",
        folder,
    ]
    subprocess.run(["cc", *options, "tests/c/drivers/vendor_headers.c"], cwd=ROOT, check=True)


def layouts_of(api, folder, *options):
    """The size of each of our structs, and where its fields lie, when compiled with `options`."""
    lines = []
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", api.read_text(), re.DOTALL):
        body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body)  # a pointer to a function
        lines.append(f'printf("{name} %zu %zu\\n", sizeof({name}), _Alignof({name}));')
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body.replace("TW_VULKAN_HEAD", "sType, pNext")):
            if not field.startswith("unused"):
                place = f"offsetof({name}, {field}), sizeof((({name} *)0)->{field})"
                lines.append(f'printf("{name}.{field} %zu %zu\\n", {place});')
    source = f'#include <stdio.h>\n#include "{api}"\nint main(void) {{{"".join(lines)}}}'
    subprocess.run(
        ["cc", *options, "-xc", "-", "-o", folder / "layouts"], input=source, text=True, check=True
    )
    return subprocess.check_output([folder / "layouts"], text=True).splitlines()


def test_our_vulkan_declarations_agree_with_khronoss_header(tmp_path):
    folder = Path(os.environ.get("VULKAN_SDK", "/usr"), "include")
    header = folder / "vulkan/vulkan_core.h"
    if not header.exists() or "VK_KHR_shader_bfloat16" not in header.read_text():
        pytest.skip("needs Vulkan's headers of 1.4.311 or later in VULKAN_SDK, as `.ci/run vulkan` has")
    theirs = ["-isystem", folder, "-include", header]
    layouts = layouts_of(VULKAN_API, tmp_path)
    assert len(layouts) > 200 and layouts == layouts_of(VULKAN_API, tmp_path, *theirs)

    tags = re.findall(r"VK_STRUCTURE_TYPE_(\w+) = (\d+)", header.read_text())
    tags = {"VK" + name.replace("_", ""): value for name, value in tags}
    ours = {name.upper(): value for name, value in re.findall(r"X\((Vk\w+), (\d+)\)", VULKAN_API.read_text())}
    assert len(ours) > 40 and ours == {name: tags[name] for name in ours}

    options = ["-std=c11", "-fsyntax-only", "-fms-extensions", "-DCHECK_VULKAN", "-Isrc", *theirs]
    subprocess.run(["cc", *options, "tests/c/drivers/vendor_headers.c"], cwd=ROOT, check=True)


def test_our_webgpu_declarations_agree_with_the_wheels_headers(tmp_path):
    folders = (Path(folder, "wgpu/resources") for folder in sys.path)
    folder = next((folder for folder in folders if (folder / "wgpu.h").exists()), None)
    if not folder:
        pytest.skip("wgpu.h was not found: pip install wgpu")
    theirs = ["-isystem", folder, "-include", folder / "wgpu.h"]
    layouts = layouts_of(WEBGPU_API, tmp_path)
    assert len(layouts) > 100 and layouts == layouts_of(WEBGPU_API, tmp_path, *theirs)

    options = ["-std=c11", "-O1", "-c", "-o", tmp_path / "checked.o", "-DCHECK_WEBGPU", "-Isrc", *theirs]
    subprocess.run(["cc", *options, "tests/c/drivers/vendor_headers.c"], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "device, hidden_by, advice",
    [
        ("cuda", "CUDA_VISIBLE_DEVICES", ("install NVIDIA's driver", "check nvidia-smi")),
        ("opencl", "OCL_ICD_VENDORS", ("ocl-icd-libopencl1", "pocl-opencl-icd")),
        ("vulkan", "VK_DRIVER_FILES", ("libvulkan1", "mesa-vulkan-drivers")),
        ("webgpu", "TILEWRIGHT_WGPU_LIBRARY", ("pip install 'tilewright[webgpu]'",)),
        ("offline:sm_90", "TILEWRIGHT_NVRTC_DIR", ("pip install nvidia-cuda-nvrtc",)),
    ],
)
def test_what_is_missing_is_named_with_what_to_install(device, hidden_by, advice, tmp_path):
    code = "import numpy, tilewright as tw\n"
    code += "idle = tw.kernel('FN void f(SHARED u8 *shared, tensor y) {}', 'f', threads=1)\n"
    code += f"idle(out=numpy.ones(1), blocks=0, device='{device}')"
    environment = os.environ | {hidden_by: str(tmp_path), "OCL_ICD_FILENAMES": ""}
    error = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    ).stderr
    assert "NoDeviceError" in error
    assert any(words in error for words in advice)


def test_the_cuda_extra_brings_what_every_driver_is_told_to_install():
    advised = set(re.findall(r'"(nvidia-cuda-nvrtc[\w-]*)"', (ROOT / "src/gpu/cuda/nvrtc.c").read_text()))
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cuda"]
    assert {re.match(r"[\w-]+", requirement)[0] for requirement in extra} == advised
