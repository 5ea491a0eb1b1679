"""Prepares the scalar body of a sealed op, which the other rewrites do not enter."""

from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph
from pyxc.lower.math.functions import expand_tanh

# A kernel computes these as accurately as anywhere else.
OPS = frozenset(
    {prims.add, prims.sub, prims.mul, prims.div, prims.neg, prims.abs_, prims.max_, prims.min_}
    | {prims.equal, prims.not_equal, prims.less, prims.less_equal, prims.select, prims.constant}
    | {prims.and_, prims.or_, prims.not_, prims.exp, prims.tanh, prims.bitcast}
    | {prims.xor, prims.shift_left, prims.shift_right, prims.convert}
)
DTYPES = frozenset({DType.f32, DType.i32, DType.i64, DType.i1})


def for_kernel(body: Graph) -> Graph | None:
    """None if it needs a rewrite that only ordinary nodes get."""
    is_plain = body.dtypes() <= DTYPES
    is_supported = all(node.op in OPS for node in body.nodes)
    return expand_tanh(body) if is_plain and is_supported else None
