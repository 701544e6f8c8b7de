"""Chooses the devices. A test that takes `device` runs once on each."""

import os
import re
import tempfile
from pathlib import Path

import pytest

from vulkan_validation import Validation

if "PYTEST_XDIST_WORKER" in os.environ:  # the oracles' thread pools would fight one another
    os.environ.setdefault("OMP_NUM_THREADS", "1")
pytest.register_assert_rewrite("harness")
VALIDATION = pytest.StashKey[Validation]()


def pytest_addoption(parser):
    parser.addoption("--device", help="comma-separated; by default, the simulators and all but WebGPU")
    parser.addoption("--effort", type=float, default=1, help="multiplies the number of random cases")
    parser.addoption("--seed", type=int, default=0, help="draws other random cases")
    parser.addoption("--validate", action="store_true", help="with Vulkan's validation layer and spirv-val")


def pytest_configure(config):
    os.environ.setdefault("POCL_CACHE_DIR", str(config.rootpath / "build" / "pocl-cache"))
    # The user's own tuning results must not decide what is tested.
    os.environ.setdefault("TILEWRIGHT_CACHE_DIR", str(config.rootpath / "build" / "test-cache"))
    if config.getoption("validate"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        config.stash[VALIDATION] = Validation(Path(folder.name))


def chosen_devices(config):
    import tilewright as tw

    if names := config.getoption("device"):
        return [tw.Device(name) for name in names.split(",")]
    # WebGPU runs through a Vulkan driver that is tested already, so it is taken only by name.
    present = [device for device in tw.devices() if not device.startswith("webgpu")]
    return [*present, *map(tw.Device, ["sim:sm_80", "sim:sm_90", "sim:generic"])]


def is_among(device, kinds):
    return device.startswith(kinds) or ("driver" in kinds and not device.startswith(("cpu", "sim")))


def pytest_generate_tests(metafunc):
    """`@pytest.mark.draws(cpu, other)` repeats a test with that many values of `draw`, which seeds `rng`."""
    marks = list(metafunc.definition.iter_markers("parametrize"))
    if "device" not in metafunc.fixturenames or any("device" in mark.args[0] for mark in marks):
        return
    devices = chosen_devices(metafunc.config)
    if only := metafunc.definition.get_closest_marker("only"):
        devices = [device for device in devices if is_among(device, only.args)]
        if not devices:
            names = [name for name in ("device", "draw") if name in metafunc.fixturenames]
            skip = pytest.mark.skip(f"needs {' or '.join(only.args)}")
            return metafunc.parametrize(names, [pytest.param(*[None] * len(names), marks=skip)])
    if draws := metafunc.definition.get_closest_marker("draws"):
        effort = metafunc.config.getoption("effort")
        cases = [(d, i) for d in devices for i in range(max(1, round(effort * draws.args[d != "cpu"])))]
        metafunc.parametrize("device, draw", cases)
    else:
        metafunc.parametrize("device", devices)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def device_of(item):
        return item.callspec.params.get("device", "cpu") if hasattr(item, "callspec") else "cpu"

    if config.getoption("device"):  # a test for other devices than those asked for is not even a skip
        config.hook.pytest_deselected(items=[item for item in items if device_of(item) is None])
        items[:] = [item for item in items if device_of(item) is not None]
    # Each new kernel takes about a second to compile, so beyond the CPU only the smoke tests are quick.
    for item in items:
        compiles = item.path.parent.name == "conformance" and device_of(item) not in ("cpu", None)
        if compiles and not item.get_closest_marker("smoke"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A WebGPU adapter may bind fewer or smaller buffers than a test has, and at the default limits it has
    too little shared memory for some blueprints that tests force. An old lavapipe cannot take long sums."""
    limits = "maxStorageBuffer(sPerShaderStage|BindingSize)|a sum this long may take"
    if os.environ.get("TILEWRIGHT_WEBGPU_LIMITS"):
        limits += r"|blueprint cannot serve: it needs \d+ bytes of shared memory, and the device has 16384"
    try:
        return (yield)
    except Exception as error:
        if re.search(limits, str(error)):
            pytest.skip(str(error))
        raise


@pytest.fixture(scope="session")
def validation(pytestconfig):
    import tilewright as tw

    if VALIDATION not in pytestconfig.stash:
        return None
    tw.Device("vulkan")
    assert Validation.is_running(), "--validate needs the validation layer: install vulkan-validationlayers"
    return pytestconfig.stash[VALIDATION]


@pytest.fixture(autouse=True)
def validated(validation):
    yield
    if complaints := validation and validation.complaints():
        pytest.fail(complaints, pytrace=False)


@pytest.fixture
def rng(request):
    """Random numbers that depend on the test's name and on --seed alone."""
    import numpy as np

    return np.random.default_rng([request.config.getoption("seed"), *request.node.name.encode()])


@pytest.fixture
def for_all(request, device):
    """`@for_all(cpu, other)` runs a function of Hypothesis's `data` at once, on that many examples."""
    import hypothesis
    from hypothesis import strategies as st

    def run(*counts):
        shrinks = [hypothesis.Phase.shrink] if device == "cpu" else []  # elsewhere each step would compile
        settings = hypothesis.settings(
            max_examples=max(2, round(request.config.getoption("effort") * counts[device != "cpu"])),
            phases=[hypothesis.Phase.generate, *shrinks],
            suppress_health_check=list(hypothesis.HealthCheck),
            deadline=None,
            database=None,
            derandomize=False,
            report_multiple_bugs=False,
        )
        seed = hypothesis.seed(f"{request.config.getoption('seed')} {request.node.name}")
        return lambda check: seed(settings(hypothesis.given(st.data())(check)))()

    return run


@pytest.fixture
def thorough(device, pytestconfig):
    """For a test with large kernels of its own, which take seconds each where a CPU imitates a GPU."""
    from harness import is_emulated

    if is_emulated(device) and pytestconfig.getoption("effort") <= 1:
        pytest.skip("on an emulated GPU it needs an --effort above 1")


@pytest.fixture
def torch():
    """A graph that is collected during a capture would spoil it, so PyTorch collects before each."""
    module = pytest.importorskip("torch")
    module.compiler.config.force_cudagraph_gc = True
    return module
