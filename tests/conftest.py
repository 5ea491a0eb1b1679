import os
import shutil
import sys
import warnings

import pytest
import torch
from hypothesis import settings

import pyxc
from pyxc.errors import DeviceError
from pyxc.runtime.targets import TARGETS
from tests.gpus import checkers
from tests.gpus.standin import building
from tools.builds import only_one_build

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--target", default="cpu", help="the target of the device in these tests")
    parser.addoption("--require-vulkan", action="store_true", help="fail, not skip, without it")
    parser.addoption("--validate-vulkan", action="store_true", help="under Khronos's layer")
    parser.addoption("--require-tools", action="store_true", help="fail without gcc, Node, ...")
    parser.addoption("--slim-python", help="the interpreter of a slim install, to run apps in")


def pytest_configure(config):
    # For xdist's workers, which start later. Threads that spin would starve the other workers.
    os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
    checkers.install(config)


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory, pytestconfig):
    """Tests and their subprocesses see none of the user's settings, nor the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PYXC_")]:
            patch.delenv(name)
        patch.setenv("PYXC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        if (target := pytestconfig.getoption("target")) != "cpu":
            patch.setenv("PYXC_TARGET", target)
        yield


@pytest.fixture(scope="session", params=["vulkan", "cuda"])
def gpu(request):
    """The name of each GPU target that runs here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            TARGETS[request.param].local_variant()
    except DeviceError as error:
        is_required = request.param == "vulkan" and request.config.getoption("require_vulkan")
        if is_required or request.param == request.config.getoption("target"):
            raise
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def standin(tmp_path, monkeypatch):
    """New processes get the stand-in, even beside a real driver. Its reports go to this file."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the stand-in needs Linux and gcc")
    (reports := tmp_path / "reports").touch()
    for name, value in building.environment(reports).items():
        monkeypatch.setenv(name, value)
    return reports


def _device(monkeypatch, execution):
    """The device with nothing pending, nothing counted, and no fallback allowed."""
    monkeypatch.setenv("PYXC_EXECUTION", execution)
    monkeypatch.setenv("PYXC_FALLBACK", "error")
    device = pyxc.device()
    pyxc.metrics.reset()
    yield device
    monkeypatch.setenv("PYXC_EXECUTION", "reference")
    torch.pyxc.synchronize()


@pytest.fixture
def dev(monkeypatch):
    """The device in `reference` mode, which needs no compiler."""
    yield from _device(monkeypatch, "reference")


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The device in `compiled` mode, with empty caches."""
    from pyxc.capture.execution import graph_cache

    graph_cache.forget_all()
    monkeypatch.setenv("PYXC_CACHE_DIR", str(tmp_path / "cache"))
    yield from _device(monkeypatch, "compiled")


@pytest.fixture
def auto(compiled, monkeypatch):
    """The device in `auto` mode, with empty caches."""
    monkeypatch.setenv("PYXC_EXECUTION", "auto")
    return compiled


@pytest.fixture(params=["dev", "compiled", "auto"])
def each_mode(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def allow_fallback(dev, monkeypatch):
    monkeypatch.setenv("PYXC_FALLBACK", "allow")


@pytest.fixture
def one_build():
    with only_one_build():
        yield
