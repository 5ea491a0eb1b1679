"""No pass recurses along a chain, which here is deeper than Python's limit."""

import sys

import numpy as np
import pytest

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from tests.ir.agreement import assert_agree, evaluated

LINKS = {
    "arithmetic": lambda x: ops.minimum(x + 1, 50),
    "layouts": lambda x: ops.swap_axes(ops.reshape(ops.flatten(x), x.shape)),
    "converts": lambda x: ops.convert(ops.convert(x, DType.i8), DType.i64),
    "broadcasts": lambda x: ops.reshape(
        ops.narrow(ops.broadcast_to(x, (2, *x.shape)), 0, 1, 1), x.shape
    ),
    "joins": lambda x: ops.narrow(ops.concatenate([x, x], 0), 0, 1, 2),
    "writes": lambda x: prims.write_box(
        x, -ops.narrow(x, 0, 1, 1), *[ops.scalar(0, DType.i64)] * 3
    ),
}


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
@pytest.mark.slow
def test_a_deep_chain_is_optimized(link):
    def chain(x):
        for _ in range(sys.getrecursionlimit() + 1):
            x = link(x)
        return x

    graph, inputs = trace(chain, TensorType(DType.i64, (2, 2, 2))), [np.arange(8).reshape(2, 2, 2)]
    graph.parameters = frozenset({0})
    lowered = pipeline.run_passes(pipeline.optimize(graph), pipeline.passes_for("cpu"))
    assert_agree(evaluated(lowered, inputs), evaluated(graph, inputs))
