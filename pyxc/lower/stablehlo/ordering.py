"""Sorts and scans in portable StableHLO."""

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.types import static
from pyxc.lower.stablehlo.emitter import Emitter, emits
from pyxc.lower.stablehlo.mlir import Handle, attribute, elements, integer, integers


@emits(prims.sort)
def sort(e: Emitter, node: Node, *operands: Handle) -> list[Handle]:
    def precedes(first: Value, second: Value, *carried: Value) -> Value:
        return ops.sorts_below(*((second, first) if node["descending"] else (first, second)))

    pairs = [each.with_shape(()) for each in node.result_types for _ in range(2)]
    return e.op_with_regions(
        "sort",
        node.result_types,
        operands,
        [trace(precedes, *pairs)],
        dimension=integer(node["axis"]),
        is_stable=attribute("true"),
    )


@emits(prims.scan)
def scan(e: Emitter, node: Node, *operands: Handle) -> list[Handle]:
    sizes = enumerate(node.result.shape)
    window = [static(size) if axis == node["axis"] else 1 for axis, size in sizes]
    return e.op_with_regions(
        "reduce_window",
        node.result_types,
        operands,
        [node["body"]],
        window_dimensions=integers(window),
        padding=elements(DType.i64.cast(np.array([[size - 1, 0] for size in window]))),
    )
