"""A recurrent layer's kernel, and the loop that replaces it elsewhere, agree with the evaluator."""

import numpy as np
import pytest

from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import machines
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import N
from tests.lower.codegen.interpreted import each_machine, interpreted, with_small_tasks


def cell(first, second, x, output, memory):
    memory = memory * 0.5 + prims.tanh(first + x)
    return [prims.tanh(memory + second) - output * 0.25, memory]


def case(steps, batch, width, dtype=DType.f32):
    """A symbolic size is 3."""
    shapes = [(batch, 2, width), (1, width, 2, width), (steps, batch, width)]
    types, random = [TensorType(dtype, shape) for shape in shapes], np.random.default_rng(0)
    body = trace(cell, *[TensorType(dtype, ())] * 5)
    graph = trace(lambda *operands: prims.recurrence(*operands, body=body), *types)
    return graph, [dtype.cast(random.normal(0, 0.3, x.resolved_shape({"n": 3}))) for x in types]


@each_machine
def test_each_machine_handles_the_ends_of_tiles(machine):
    graph, inputs = case(2, machine.tile_rows + 1, machine.tile_columns + 3)
    result = interpreted(graph, inputs, with_small_tasks(machine))
    assert_agree(result, evaluated(graph, inputs), [False])


@pytest.mark.parametrize("sizes", [(N, N, 5), (2, 1, 8), (0, 2, 4), (2, 2, 4, DType.f64)], ids=str)
def test_unusual_sizes_and_dtypes(sizes):
    graph, inputs = case(*sizes)
    assert_agree(interpreted(graph, inputs, machines.DEFAULT), evaluated(graph, inputs), [False])


@pytest.mark.slow
def test_plain_stablehlo_runs_a_loop(monkeypatch):
    monkeypatch.setenv("PYXC_CODEGEN", "stablehlo")
    graph, inputs = case(4, 2, 5)
    assert_agree(compiled(graph, inputs), evaluated(graph, inputs), [False])
