"""The kernels of every machine description agree with the evaluator."""

import re

import numpy as np
import pytest

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import machines, pipeline
from pyxc.lower.aten.reductions import extreme_and_place
from pyxc.runtime.targets import TARGETS
from tests.ir import random_graphs
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import N
from tests.lower.codegen import random_kernels, random_writes
from tests.lower.codegen.interpreted import each_machine, interpreted, with_small_tasks


@each_machine
def test_random_graphs_in_the_interpreter(machine):
    first = 20 * list(machines.MACHINES.values()).index(machine)
    cases = [random_graphs.random_case(seed) for seed in range(first, first + 20)]
    cases += [random_writes.random_case(first + seed, seed == 1) for seed in range(2)]
    cases += [random_kernels.random_case(first)]
    for graph, inputs, is_exact in cases:
        if not any(each.dtype.is_complex for each in graph.inputs + graph.outputs):
            result = interpreted(pipeline.optimize(graph), inputs, with_small_tasks(machine))
            assert_agree(result, evaluated(graph, inputs), is_exact)


def depthwise(x, taps):
    steps = {"stride": (2,), "dilation": (1,), "low": (4,), "high": (4,)}
    return prims.convolution(x, taps, groups=x.shape[1], **steps)


def every_template(x, rows):
    """`x` has 130 columns. Its sums are exact."""
    zero, wide = ops.scalar(0, DType.i64), ops.concatenate([x] * 5, 1)
    picked = prims.gather(x, rows)
    return [
        *prims.sort.apply(x, ops.iota(x.shape, 1), axis=1, descending=True),
        *prims.sort.apply(ops.convert(x, DType.i8), x, axis=0, descending=False),
        *(prims.top_k(ops.convert(x, DType.i32), count=count) for count in (1, 19)),
        *(prims.cumsum(x, axis=axis) for axis in (0, 1)),
        *(each for axis in (0, 1) for each in extreme_and_place(x, axis, largest=True)),
        prims.scatter(wide, rows, ops.concatenate([picked] * 5, 1), accumulate=True),
        prims.write_box(wide, x, zero, ops.scalar(7, DType.i64)),
        ops.pad(x, 1, [1, 0], [0, 2], [0, 1]),
        *(prims.matmul(picked, y, transpose_y=True) + 0 for y in [x]),
        prims.matmul(*(ops.convert(each, DType.f64) for each in (picked, ops.swap_axes(x)))) + 0,
        ops.sum_(x * x, [1]),
        depthwise(ops.unsqueeze(ops.swap_axes(x), 0), ops.unsqueeze(ops.swap_axes(picked), 1)),
    ]


def templates_case(count):
    random = np.random.default_rng(0)
    x = random.integers(-9, 9, (13, 130)).astype(np.float32)
    graph = trace(every_template, TensorType(DType.f32, (count, 130)), TensorType(DType.i64, (9,)))
    return graph, [x, np.array([3, -1, 12, 3, 13, 0, 3, 7, 1])]


@each_machine
@pytest.mark.slow
def test_every_template_in_the_interpreter(machine):
    graph, inputs = templates_case(N if machine is machines.AVX2 else 13)
    assert_agree(interpreted(graph, inputs, with_small_tasks(machine)), evaluated(graph, inputs))


@pytest.mark.slow
@each_machine
def test_every_template_on_this_processor(machine, monkeypatch):
    """LLVM splits or joins vectors to fit, so any description's loops run anywhere."""
    variant = TARGETS["cpu"].local_variant()._replace(machine=machine.name)
    monkeypatch.setitem(TARGETS, "cpu", TARGETS["cpu"]._replace(variant_for=lambda _: variant))
    graph, inputs = templates_case(13)
    assert_agree(compiled(graph, inputs), evaluated(graph, inputs))


@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16, DType.f32, DType.f64], ids=str)
def test_a_sort_ties_the_zeros_and_puts_every_nan_last(dtype):
    x = dtype.cast(np.array([0.0, -0.0, -np.nan, 1, -np.inf, np.nan, 0.0, np.inf, -1]))

    def both_ways(x):
        operands = x, prims.iota(size=9, dtype=DType.i64)
        return [prims.sort.apply(*operands, axis=0, descending=each)[1] for each in (False, True)]

    outputs, _ = interpreted(trace(both_ways, TensorType(dtype, (9,))), [x], machines.DEFAULT)
    assert [each.tolist() for each in outputs] == [
        [4, 8, 0, 1, 6, 3, 7, 2, 5],
        [2, 5, 7, 3, 0, 1, 6, 8, 4],
    ]


@pytest.mark.parametrize("run", [lambda *x: interpreted(*x, machines.DEFAULT), compiled])
def test_a_symbolic_size_may_be_zero(run):
    def of_no_rows(x, rows):
        tail = ops.narrow(x, 0, 1, N - 1)
        return [
            *(prims.gather(tail, rows), ops.pad_end(tail, 0, 2, 5), ops.concatenate([tail, x], 0)),
            *(ops.sum_(tail, [0]), prims.matmul(tail, tail, transpose_x=True) + 0),
            *prims.sort.apply(tail, axis=0, descending=False),
            prims.scatter(tail, rows, prims.gather(x, rows), accumulate=True),
        ]

    graph = trace(of_no_rows, TensorType(DType.f32, (N, 20)), TensorType(DType.i64, (2,)))
    for count in (1, 3):
        inputs = [np.arange(count * 20, dtype=np.float32).reshape(count, 20), np.array([1, -1])]
        assert_agree(run(graph, inputs), evaluated(graph, inputs))


def test_integer_division_never_traps():
    types = [TensorType(DType.i32, (3,))] * 2
    graph = trace(lambda x, y: [prims.div(x, y), prims.rem(x, y)], *types)
    inputs = [np.array([7, -(2**31), 7], np.int32), np.array([0, -1, 2], np.int32)]
    assert [each[1:].tolist() for each in compiled(graph, inputs)[0]] == [[-(2**31), 3], [0, 1]]


def test_iree_gets_no_op_that_computes():
    source = pipeline.iree_stablehlo(templates_case(13)[0], "cpu")
    theirs = set(re.findall(r"\b(?:stablehlo|chlo|linalg|tensor|iree_linalg_ext)\.\w+", source))
    assert theirs - {"tensor.alias"} <= {"stablehlo.constant", "stablehlo.reshape"}
