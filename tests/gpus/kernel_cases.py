"""Graphs that reach each schedule of the GPU templates. Most have sums that are exact."""

import functools
from typing import NamedTuple

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph
from pyxc.ir.types import TensorType
from pyxc.lower.aten.reductions import extreme_and_place
from tests.ir.agreement import assert_agree, evaluated
from tests.lower.codegen import test_recurrence
from tests.lower.codegen.test_attention import with_gradients


class Case(NamedTuple):
    graph: Graph
    inputs: list
    is_exact: bool = True

    def check(self, run, *arguments):
        results = run(self.graph, self.inputs, *arguments)
        exact = [self.is_exact] * len(self.graph.outputs)
        assert_agree(results, evaluated(self.graph, self.inputs), exact)


def case(body, *shapes, dtype=DType.f32, n=0):
    """Its inputs are small whole numbers with ties. A symbolic size is `n`."""
    types = [each if isinstance(each, TensorType) else TensorType(dtype, each) for each in shapes]
    random = np.random.default_rng(0)
    inputs = [x.dtype.cast(random.integers(-3, 5, x.resolved_shape({"n": n}))) for x in types]
    return Case(trace(body, *types), inputs)


def matmuls(m, k, columns, dtype=DType.f32, n=0, batch=(), **precision):
    """In all four layouts, with an epilogue."""

    def body(x, y, turned_x, turned_y, bias):
        product = functools.partial(prims.matmul, **precision)
        return [
            product(x, y) + bias,
            product(x, turned_y, transpose_y=True) + 0,
            product(turned_x, y, transpose_x=True) + 0,
            product(turned_x, turned_y, transpose_x=True, transpose_y=True) + 0,
        ]

    shapes = [(*batch, *each) for each in [(m, k), (k, columns), (k, m), (columns, k)]]
    return case(body, *shapes, (columns,), dtype=dtype, n=n)


def convolution(channels, dtype=DType.f32):
    def body(x, filters):
        steps = {"stride": (2, 1), "dilation": (1, 2), "low": (1, 2), "high": (1, 0)}
        wide = (ops.convert(each, DType.f32) for each in (x, filters))
        return prims.convolution(*wide, groups=1, **steps) + 0

    return case(body, (2, channels, 7, 8), (10, channels, 3, 3), dtype=dtype)


def attention(queries, keys, width, causal, dtype=DType.f32, n=0, has_bias=False):
    """With its gradients. Two rows see no key or one, if it has a bias."""

    def body(*operands):
        results = with_gradients(causal)(*(ops.convert(each, DType.f32) for each in operands))
        return [ops.convert(each, dtype) for each in results]

    shapes = [(queries, width), (queries, width), (keys, width), (keys, width)]
    made = case(body, *((2, *x) for x in shapes + [(queries, keys)] * has_bias), dtype=dtype, n=n)
    random = np.random.default_rng(0)
    inputs = [dtype.cast(random.normal(0, 0.5, each.shape)) for each in made.inputs]
    if has_bias:
        inputs[-1][:, 2], inputs[-1][:, 5, :-1] = -np.inf, -np.inf
    return Case(made.graph, inputs, is_exact=False)


def reductions(rows, columns, dtype=DType.f32, n=0):
    def body(x):
        centred = x - ops.broadcast(ops.reduce(prims.reduce_max, x, [1]), x.shape, [0])
        sums = [ops.sum_(x, axes) + 0 for axes in ([0], [1], [0, 1])]
        extremes = [each for axis in (0, 1) for each in extreme_and_place(x, axis, largest=True)]
        return [centred, ops.sum_(centred, [1]) + 0, *sums, *extremes, ops.swap_axes(x) + 1]

    return case(body, (rows, columns), dtype=dtype, n=n)


def scans(rows, columns, dtype=DType.f32, n=0):
    def body(x):
        larger = trace(prims.max_, *[TensorType(dtype, ())] * 2)
        lowest = ops.scalar(dtype.lowest, dtype)
        peaks = [prims.scan(x, lowest, axis=axis, body=larger) for axis in (0, 1)]
        return [*peaks, *(prims.cumsum(x, axis=axis) for axis in (0, 1))]

    return case(body, (rows, columns), dtype=dtype, n=n)


def sorts(rows, columns, dtype=DType.f32, n=0):
    def body(x):
        ways = ({"axis": axis, "descending": bool(axis)} for axis in (0, 1))
        return [y for way in ways for y in prims.sort.apply(x, ops.iota(x.shape, 1), **way)]

    return case(body, (rows, columns), dtype=dtype, n=n)


def top_k(rows, columns, count, n=0):
    def body(x):
        scrambled = x * 1000 + (ops.iota(x.shape, 1, x.dtype) * 37 & 1023)
        return [prims.top_k(each, count=count) for each in (x, scrambled)]

    return case(body, (rows, columns), dtype=DType.i32, n=n)


def scatters(count, width, dtype=DType.f32, n=0):
    """Some indices are out of range on either side, and some rows get no update."""

    def body(table, rows, updates):
        ways = [{"accumulate": False}, {"accumulate": True}, {"accumulate": True, "combine": "max"}]
        spread = rows * (1 << 32) + rows if count == 3 else rows * rows - 1
        return [prims.scatter(table, spread, updates, **way) for way in ways]

    shapes = (9, width), TensorType(DType.i64, (count,)), (count, width)
    return case(body, *shapes, dtype=dtype, n=n)


def recurrence(steps, batch, width):
    return Case(*test_recurrence.case(steps, batch, width), is_exact=False)
