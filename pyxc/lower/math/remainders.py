"""The remainder of floats. A GPU's is `x - y * trunc(x / y)`, which is wrong for a large `x`."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library import floats
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.math.bits import bias_of, taken_apart, times_power_of_two


def divide_significands(graph: Graph) -> Graph:
    """Finds a float's remainder exactly, by long division in integers."""
    return rewrite(graph, _by_long_division)


@on(prims.rem)
def _by_long_division(node: Node) -> Replacement:
    if not node.result.dtype.is_float:
        return None
    dtype = floats.at_least_f32(node.result.dtype)
    x, y = (ops.convert(each, dtype) for each in node.operands)
    (top, top_exponent), (bottom, exponent) = taken_apart(x), taken_apart(y)
    room = 63 - dtype.significand_bits

    def step(left: Value, places: Value, divisor: Value) -> list[Value]:
        shift = ops.minimum(places, room)
        return [prims.rem(left << shift, divisor), places - shift, divisor]

    state = step(top, ops.maximum(top_exponent - exponent, 0), ops.maximum(bottom, 1))
    if dtype is DType.f32:
        for _ in range(2 * bias_of(dtype) // room):
            state = step(*state)
    else:
        types = [each.type for each in state]
        unfinished = trace(lambda _, places, __: ops.any_(places > 0, range(x.rank)), *types)
        state = list(prims.while_.apply(*state, condition=unfinished, body=trace(step, *types)))
    scale = exponent - (bias_of(dtype) + dtype.significand_bits - 1)
    left = floats.copy_sign(times_power_of_two(ops.convert(state[0], dtype), scale), x)
    is_defined = (prims.abs_(x) < math.inf) & (prims.abs_(y) > 0)
    result = ops.where(is_defined, ops.where(prims.abs_(x) < prims.abs_(y), x, left), math.nan)
    return ops.convert(result, node.result.dtype)
