"""A report from a checking driver fails the test that caused it, and only that one."""

import subprocess
import sys

import pytest

from tests.gpus import checkers
from tests.helpers import ROOT

CONFTEST = """
from tests.gpus.checkers import install as pytest_configure

def pytest_addoption(parser):
    parser.addoption("--target")
    parser.addoption("--validate-vulkan", action="store_true")
"""
BAD_FREE = """
import ctypes

def test_bad():
    ctypes.CDLL("libcuda.so.1").cuMemFree(None)

def test_good():
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
"""
# A module that uses bytes must say so.
INVALID_SHADER = """
import numpy as np
from pyxc.ir.text import parse
from pyxc.runtime import toolchains
from tests.ir.agreement import compiled

def run(size):
    graph = parse(f"graph(%x: i8[{size}]) {{\\n %y = mul %x, %x\\n return %y }}")
    compiled(graph, [np.ones(size, np.int8)], "vulkan")

def test_bad(monkeypatch):
    monkeypatch.setitem(toolchains._CAPABILITIES, "i8", [])
    run(3)

def test_good():
    run(5)
"""


def output_of(tests, option, folder, monkeypatch):
    (folder / "conftest.py").write_text(CONFTEST)
    (folder / "test_planted.py").write_text(tests)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", option]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout
    assert "1 failed, 1 passed" in output
    assert "FAILED test_planted.py::test_bad" in output
    return output


def test_the_stand_in_fails_a_test(standin, tmp_path, monkeypatch):
    assert "BAD free" in output_of(BAD_FREE, "--target=cuda", tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["vulkan"], indirect=True)
def test_the_validation_layer_fails_a_test(gpu, tmp_path, monkeypatch):
    if not checkers.has_validation_layer():
        pytest.skip("there is no validation layer")
    output = output_of(INVALID_SHADER, "--validate-vulkan", tmp_path, monkeypatch)
    assert "SPIR-V module not valid" in output
