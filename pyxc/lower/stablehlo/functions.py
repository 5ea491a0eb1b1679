"""The StableHLO op for each primitive in `pyxc.ir.prims.functions` and `parts`."""

from typing import Any

from pyxc.ir import prims
from pyxc.ir.graph import Node
from pyxc.lower.stablehlo.emitter import Emitter, emits
from pyxc.lower.stablehlo.mlir import Handle

_NAMES: dict[Any, str] = {
    prims.sin: "sine",
    prims.atan2: "atan2",
    prims.log1p: "log_plus_one",
    prims.expm1: "exponential_minus_one",
    prims.round_: "round_nearest_even",
    prims.rem: "remainder",
    prims.bitcast: "bitcast_convert",
    prims.real: "real",
    prims.imag: "imag",
    prims.complex_: "complex",
}


@emits(*_NAMES)
def function(e: Emitter, node: Node, *operands: Handle) -> Handle:
    return e.op(_NAMES[node.op], node.result.type, *operands)
