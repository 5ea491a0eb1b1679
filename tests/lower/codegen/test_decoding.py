"""Attention for a few queries, and over a cache that is only partly filled."""

import numpy as np
import pytest

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import machines
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import INDEX, N
from tests.lower.codegen.interpreted import each_machine, interpreted, with_small_tasks

CONTEXT, WINDOW = 70, 23


def arrays_for(types):
    random = np.random.default_rng(0)
    return [x.dtype.cast(random.normal(size=x.resolved_shape({"n": 19}))) for x in types]


@each_machine
@pytest.mark.parametrize("causal", [False, True])
def test_a_few_queries(machine, causal):
    def program(query, keys, values, bias):
        operands = query, ops.swap_axes(keys) if causal else keys, values, bias
        return prims.attention.apply(*operands, scale=0.5, causal=causal)

    shapes = (2, 3, 12), (2, 12, N) if causal else (2, N, 12), (2, N, 7), (2, 3, N)
    types = [TensorType(DType.f32, each) for each in shapes]
    graph, inputs = trace(program, *types), arrays_for(types)
    inputs[-1][0, 0], inputs[-1][0, 1, :-1], inputs[-1][1, 2, 1] = -np.inf, -np.inf, np.nan
    assert_agree(interpreted(graph, inputs, machine), evaluated(graph, inputs), [False] * 2)


def cached(queries, dtype, hidden):
    """It appends to a cache, and attends to a sliding window of it."""

    def program(position, query, new, *caches):
        zero = ops.scalar(0, DType.i64)
        caches = [
            ops.convert(prims.write_box(x, new, zero, position, zero), DType.f32) for x in caches
        ]
        ages = ops.iota((queries, CONTEXT), 0) + position - ops.iota((queries, CONTEXT), 1)
        bias = ops.where((ages >= 0) & (ages < WINDOW), ops.scalar(0, DType.f32), hidden)
        bias = ops.broadcast_to(bias, (2, queries, CONTEXT))
        return prims.attention.apply(query, *caches, bias, scale=0.5, causal=False)

    types = [
        TensorType(x, (2, y, 8))
        for x, y in [(DType.f32, queries), (dtype, queries), *[(dtype, CONTEXT)] * 2]
    ]
    return trace(program, INDEX, *types), arrays_for(types)


@pytest.mark.parametrize(
    ("queries", "dtype", "hidden"),
    [
        (1, DType.f32, -np.inf),
        (1, DType.bf16, -3e38),
        (N, DType.f16, -np.inf),
        (11, DType.f32, -3e38),
    ],
)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_only_the_rows_that_the_mask_leaves_are_read(queries, dtype, hidden, is_compiled):
    graph, (query, new, *caches) = cached(queries, dtype, hidden)
    machine = with_small_tasks(machines.DEFAULT)._replace(keys_in_block=12)
    for position in map(np.array, (0, 40)):
        expected = evaluated(graph, [position, query, new, *caches])
        poisoned = [each.copy() for each in caches]
        for each in poisoned:
            each[:, : max(0, position - WINDOW + 1)] = each[:, position:] = np.nan
        inputs = [position, query, new, *poisoned]
        actual = compiled(graph, inputs) if is_compiled else interpreted(graph, inputs, machine)
        assert_agree(actual, expected, [False] * 2)
