"""Kernels are compiled apart from the host code, and shared between programs."""

import re

import numpy as np
import pytest

from pyxc.compiler.program import Program, compile_graph
from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.runtime import cache, tool_runs
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.targets import TARGETS


@pytest.fixture
def kernels(monkeypatch, tmp_path):
    """The names of the kernels that get compiled, starting from an empty cache."""
    monkeypatch.setenv("PYXC_CACHE_DIR", str(tmp_path))
    names, started = [], tool_runs.started

    def spy(command, source):
        names.extend(re.findall(r"func\.func @(map_\w+)", source))
        return started(command, source)

    monkeypatch.setattr(tool_runs, "started", spy)
    return names


def graph_for(sizes):
    """It has a kernel for each size."""
    types = [TensorType(DType.f32, (size,)) for size in sizes]
    return trace(lambda *inputs: [prims.neg(x) * x.size for x in inputs], *types)


def assert_runs(sizes):
    inputs = [np.arange(size, dtype=np.float32) for size in sizes]
    run = Program(compile_graph(graph_for(sizes), "cpu")).bind()
    results, _ = run([Buffer.copy_of(each) for each in inputs])
    assert [each.array.tolist() for each in results] == [(-x * x.size).tolist() for x in inputs]


def test_a_program_compiles_only_the_kernels_that_no_earlier_one_did(kernels):
    assert_runs(range(2, 14))
    kernels.clear()
    assert_runs([20, *range(13, 3, -1), 21])
    assert [each.split("_")[1] for each in kernels] == ["1x20", "1x21"]


def test_a_damaged_library_is_compiled_again(kernels):
    assert_runs(range(2, 12))
    library = max(cache.entries(), key=lambda each: each.size * (each.path.suffix == ".kernel"))
    library.path.write_bytes(library.path.read_bytes()[:-9])
    kernels.clear()
    assert_runs(range(2, 13))
    assert len(kernels) == 11


def test_an_exported_program_holds_no_kernel_of_another(kernels):
    target = TARGETS["cpu"]
    (variant,) = target.exports["cpu-aarch64"]
    for sizes in (range(2, 14), range(3, 14)):
        backend = pipeline.backends_for("cpu", variant.machine)[0]
        code = compile_module(pipeline.iree_stablehlo(graph_for(sizes), backend), target, variant)
    assert b"map_1x3_" in code
    assert b"map_1x2_" not in code
