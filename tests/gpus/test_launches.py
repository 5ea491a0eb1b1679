"""What a GPU's driver refuses, or lets race: empty grids, wide kernels and shared results."""

import functools
import operator

import numpy as np
import pytest

from pyxc.compiler import emission
from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.lower.aten.reductions import extreme_and_place
from tests.helpers import count
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import N


def whole_numbers(graph, n=0):
    """Their sums are exact in any order, and they have ties."""
    random = np.random.default_rng(0)
    return [
        x.dtype.cast(random.integers(1, 9, x.resolved_shape({"n": n}))) for x in graph.input_types
    ]


def floats(*shapes):
    return [TensorType(DType.f32, each) for each in shapes]


OF_NO_ROWS = {
    "elementwise": lambda x: [x * x, ops.pad_end(x + 1, 0, 2), ops.swap_axes(x)],
    "sum": lambda x: [ops.sum_(x, [0]), ops.sum_(x, [1])],
    "argmax": lambda x: extreme_and_place(x, 0, largest=True),
    "product": lambda x: [prims.matmul(ops.swap_axes(x), x), prims.matmul(x, ops.swap_axes(x))],
    "cumsum": lambda x: [prims.cumsum(x, axis=0), prims.cumsum(x, axis=1)],
    "sort": lambda x: prims.sort.apply(x, axis=0, descending=False),
}


def without_first_row(name):
    return trace(lambda x: OF_NO_ROWS[name](ops.narrow(x, 0, 1, N - 1)), *floats((N, 3)))


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_NO_ROWS)
@pytest.mark.parametrize("emit", [pipeline.module_to_run, pipeline.iree_stablehlo])
def test_a_symbolic_size_may_be_zero(gpu, name, emit, monkeypatch):
    """Both with pyxc's host code and with IREE's."""
    monkeypatch.setattr(emission, "module_to_run", emit)
    graph = without_first_row(name)
    for inputs in (whole_numbers(graph, n) for n in (1, 4)):
        assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


def total(*tensors):
    return functools.reduce(operator.add, tensors)


def total_of_rows(*tables):
    rows = ops.convert(tables[0], DType.i64) - 1
    return total(*(prims.gather(each, rows) for each in tables))


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [total, total_of_rows, lambda *xs: [total(*xs[:10]) * n for n in range(2, 12)]],
    ids=["operands", "tables", "results"],
)
def test_a_fusion_of_many_tensors_loads(gpu, body):
    graph, retries = trace(body, *floats(*[(8,)] * 18)), count("compile_retries")
    inputs = whole_numbers(graph)
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))
    assert count("compile_retries") == retries


@pytest.mark.slow
def test_a_grid_may_be_wider_than_vulkan_allows(gpu):
    graph = trace(lambda x: x + 1, TensorType(DType.i8, (N,)))
    inputs = whole_numbers(graph, 65535 * 64 + 7)
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 100), (N, 40)], ids=str)
def test_an_extreme_and_its_place_do_not_race(gpu, shape):
    def body(x):
        return [*extreme_and_place(x, 0, largest=True), *extreme_and_place(x, 1, largest=False)]

    graph = trace(body, *floats(shape))
    inputs = whole_numbers(graph, 70)
    inputs[0][2, 5] = np.nan
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


def test_a_scan_along_any_axis_does_not_race(gpu):
    graph = trace(lambda x: [prims.cumsum(x, axis=n) for n in range(3)], *floats((3, 5, 70)))
    inputs = whole_numbers(graph)
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


def test_a_number_made_from_sizes_may_need_64_bits(gpu):
    def body(x):
        spaced = ops.slice_box(prims.iota(size=1 << 32, dtype=DType.i64), [0], [8], [1 << 29])
        return [ops.scalar(N * (N - 1), DType.i64) + ops.convert(x, DType.i64), spaced + 1]

    graph = trace(body, TensorType(DType.i8, (N,)))
    (products, spaced), _ = compiled(graph, [np.zeros(70_000, np.int8)], gpu)
    assert products[0] == 70_000 * 69_999
    assert spaced.tolist() == [(at << 29) + 1 for at in range(8)]


@pytest.mark.slow
def test_a_kernel_takes_many_symbolic_sizes(gpu):
    sizes = {f"n{at}": 1 + at % 3 for at in range(20)}
    graph = trace(lambda *xs: ops.concatenate(xs, 0) + 1, *floats(*((symbol(x),) for x in sizes)))
    inputs = [np.full(size, at, np.float32) for at, size in enumerate(sizes.values())]
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))
