"""Drivers that check how they are used. What one reports during a test fails that test."""

import ctypes
import fcntl
import os
import tempfile
from pathlib import Path

import pytest

from tests.gpus.standin import building

_LAYER = "VK_LAYER_KHRONOS_validation"


class Checker:
    """A pytest plugin that reads a file, to which this process and its children add reports."""

    def __init__(self, name: str, reports: Path) -> None:
        self._name = name
        self._descriptor = os.open(reports, os.O_RDONLY | os.O_NONBLOCK | os.O_CREAT)

    def take_reports(self) -> str:
        with open(self._descriptor, "rb", buffering=0, closefd=False) as file:
            return (file.read() or b"").decode(errors="replace")

    def pytest_report_header(self) -> str:
        return f"checked by {self._name}"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            return (yield)
        finally:
            if reports := self.take_reports():
                pytest.fail(f"{self._name} reports:\n{reports}", pytrace=False)

    # A fixture may run programs too.
    pytest_runtest_teardown = pytest_runtest_call


class ValidationLayer(Checker):
    """The layer empties its file whenever a process starts Vulkan, so that file is a pipe."""

    def __init__(self, folder: Path) -> None:
        os.mkfifo(pipe := folder / "validation")
        super().__init__("Vulkan's validation layer", pipe)
        # It is read only between tests. The layer repeats no message more than ten times.
        fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)
        settings = {
            "debug_action": "VK_DBG_LAYER_ACTION_LOG_MSG",
            "report_flags": "error",
            "log_filename": pipe,
            "duplicate_message_limit": 10,
            # Otherwise it remembers which shaders it has seen, in the user's cache.
            "disables": "VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT",
        }
        path = folder / "vk_layer_settings.txt"
        path.write_text("".join(f"khronos_validation.{k} = {v}\n" for k, v in settings.items()))
        self.environment = {"VK_INSTANCE_LAYERS": _LAYER, "VK_LAYER_SETTINGS_PATH": str(path)}


def can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def has_validation_layer() -> bool:
    return can_load("libVkLayer_khronos_validation.so")


def install(config: pytest.Config) -> None:
    """Before anything opens a driver. Each of xdist's workers gets reports of its own."""
    temporary = tempfile.TemporaryDirectory(prefix="pyxc-reports-")
    config.add_cleanup(temporary.cleanup)
    folder = Path(temporary.name)
    if config.getoption("target") == "cuda" and not _has_real_cuda():
        reports = folder / "standin"
        os.environ.update(building.environment(reports))
        # This process has already read its `LD_LIBRARY_PATH`.
        ctypes.CDLL(str(building.library().with_name("libcuda.so.1")))
        config.pluginmanager.register(Checker("the stand-in for CUDA's driver", reports))
    if config.getoption("validate_vulkan"):
        if not has_validation_layer():
            raise pytest.UsageError("--validate-vulkan needs Debian's vulkan-validationlayers")
        layer = ValidationLayer(folder)
        os.environ.update(layer.environment)
        config.pluginmanager.register(layer)


def _has_real_cuda() -> bool:
    return "CUDA_STANDIN_KERNELS" not in os.environ and can_load("libcuda.so.1")
