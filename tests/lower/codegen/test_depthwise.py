"""The depthwise convolution's kernel agrees with the evaluator at every edge."""

import numpy as np
import pytest

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import machines, pipeline
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import N
from tests.lower.codegen.interpreted import each_machine, interpreted, with_small_tasks


def case(shape, window, epilogue=lambda y: y, **settings):
    """A symbolic size is 9. The sums are exact."""
    channels, ones = shape[1], (1,) * len(window)
    defaults = {"stride": ones, "dilation": ones, "low": ones, "high": ones, "groups": channels}
    types = [TensorType(DType.f32, each) for each in (shape, (channels, 1, *window))]
    graph = trace(lambda *x: epilogue(prims.convolution(*x, **defaults | settings)), *types)
    fused = pipeline.run_passes(graph, pipeline.passes_for("cpu"))
    assert prims.depthwise_convolution in {node.op for node in fused.walk()}
    random = np.random.default_rng(0)
    inputs = [random.integers(-9, 9, x.resolved_shape({"n": 9})).astype("f") for x in types]
    assert_agree(evaluated(fused, inputs), evaluated(graph, inputs))
    return graph, inputs


def random_case(seed):
    random = np.random.default_rng(seed)

    def each_axis(low, high):
        return tuple(random.integers(low, high + 1, 1 + seed % 2).tolist())

    shape = (1 + seed % 3 // 2, int(random.integers(2, 20)), *each_axis(7, 14))
    steps = {"stride": each_axis(1, 3), "dilation": each_axis(1, 2)}
    return case(shape, each_axis(2, 4), low=each_axis(0, 5), high=each_axis(0, 5), **steps)


def centered(y):
    return y - ops.reduce(prims.reduce_max, y, [1], keep=True)


@each_machine
def test_random_windows(machine):
    first = 2 * list(machines.MACHINES.values()).index(machine)
    for graph, inputs in map(random_case, (first, first + 1)):
        result = interpreted(graph, inputs, with_small_tasks(machine))
        assert_agree(result, evaluated(graph, inputs))


@pytest.mark.parametrize(
    "arguments",
    [((1, 9, N, N), (3, 3)), ((1, 259, 3), (3,)), ((1, 16, 2, 3), (3, 3), centered)],
    ids=["symbolic", "a vector across two tasks", "a reduction after it"],
)
def test_unusual_kernels(arguments):
    graph, inputs = case(*arguments)
    assert_agree(interpreted(graph, inputs, machines.DEFAULT), evaluated(graph, inputs))


def test_padding_does_not_repeat_an_infinite_edge():
    graph, inputs = case((1, 4, 3, 5), (3, 3), low=(1, 4), high=(1, 4))
    inputs[0][..., 0], inputs[1][:] = np.inf, 1
    assert_agree(compiled(graph, inputs), evaluated(graph, inputs))
