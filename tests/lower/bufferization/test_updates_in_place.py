"""IREE updates tensors in place, and no other reader or update may see it happen."""

import numpy as np
import pytest

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.lower.codegen import random_writes


def spread(x):
    return prims.pad(x, ops.scalar(0, x.dtype), low=(1, 1), high=(0, 2), between=(1, 0))


def write_into_zeros(x):
    start = ops.scalar(0, DType.i64)
    return prims.write_box(ops.full(x.type, 0), ops.narrow(x, 1, 0, 2), start, start)


def add_to(table, x):
    rows = ops.reshape(ops.narrow(x, 1, 0, 1), x.shape[:1]) & 1
    return prims.scatter(table, rows, x, accumulate=True)


def add_to_zeros(x):
    return add_to(ops.full(x.type, 0), x)


def add_to_a_range(x):
    return add_to(ops.iota(x.shape, 0), x)


def square(x):
    """On a GPU, a product of symbolic depth pads both factors."""
    return prims.matmul(x, x, transpose_y=True)


def assert_apart(updates, shape, target):
    def both(x, y):
        return [update(x) * 3 + update(y) for update in updates]

    type_ = TensorType(DType.i64, shape)
    sizes = type_.resolved_shape({"n": 3, "m": 4})
    x = np.arange(np.prod(sizes)).reshape(sizes) * 7 % 11
    graph, inputs = trace(both, type_, type_), [x, x[::-1] + 1]
    assert_agree(compiled(pipeline.optimize(graph), inputs, target), evaluated(graph, inputs))


UPDATES = [spread, write_into_zeros, add_to_zeros, add_to_a_range, square]
SYMBOLIC = symbol("n"), symbol("m")


@pytest.mark.parametrize("update", UPDATES)
def test_symbolic_sizes(update):
    assert_apart([update], SYMBOLIC, "cpu")


def test_a_table_too_large_for_iree_to_keep():
    assert_apart([add_to_a_range, add_to_zeros], (1024, 300), "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("update", UPDATES)
def test_symbolic_sizes_on_a_gpu(update, gpu):
    assert_apart([update], SYMBOLIC, gpu)


@pytest.mark.parametrize("rows", [3, symbol("n")], ids=["fixed", "symbolic"])
def test_a_read_between_two_writes(rows):
    def read_between(x, first, second):
        zero, last = ops.scalar(0, DType.i64), ops.scalar(rows - 1, DType.i64)
        updates = first * 3, second + 5
        written = prims.write_box(x, updates[0], last, zero)
        read = prims.cumsum(written, axis=0)
        return read + prims.write_box(written, updates[1], zero, zero), updates[1]

    row, x = TensorType(DType.i64, (1, 4)), np.arange(12).reshape(3, 4)
    graph, inputs = trace(read_between, row.with_shape((rows, 4)), row, row), [x, x[1:2], x[2:]]
    assert_agree(compiled(pipeline.optimize(graph), inputs), evaluated(graph, inputs))


@pytest.mark.parametrize("seed", range(4, 8))
def test_random_writes(seed):
    graph, inputs, _ = random_writes.random_case(seed, symbolic=seed % 2 == 1)
    assert_agree(compiled(pipeline.optimize(graph), inputs), evaluated(graph, inputs))
