"""Finds the keys that a mask leaves, so that attention reads only the filled part of a cache."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.primitive import Primitive

# A bias this far below its row's largest gives no weight to any score that is not itself huge.
_HIDDEN = 1e37


def is_cache(keys: Value) -> bool:
    """Whether they are a buffer that the graph has just written some rows of."""
    while keys.node and (keys.node.op.is_layout or keys.node.op is prims.convert):
        keys = keys.node.operands[0]
    return keys.node is not None and keys.node.op in prims.WRITES


def key_range(bias: Value) -> list[Value]:
    """For each score, the first key that its row sees, and the one after the last."""
    node = bias.node
    if node and _keeps_rows(node):
        assert isinstance(node.op, Primitive)
        return [node.op(each, **node.attributes) for each in key_range(node.operands[0])]
    peak = ops.reduce(prims.reduce_max, bias, [-1], keep=True)
    is_hidden = ops.equal(bias, -math.inf) | (bias < peak - _HIDDEN)
    keys, count = ops.iota(bias.shape, -1, DType.i32), ops.scalar(bias.shape[-1], DType.i32)
    start = ops.reduce(prims.reduce_min, ops.where(is_hidden, count, keys), [-1])
    stop = ops.reduce(prims.reduce_max, ops.where(is_hidden, 0, keys + 1), [-1])
    return [ops.broadcast(each, bias.shape, range(each.rank)) for each in (start, stop)]


def _keeps_rows(node: Node) -> bool:
    if node.op is prims.reshape:
        return node.operands[0].shape[-1:] == node.result.shape[-1:]
    return node.op is prims.broadcast and node["axes"][-1:] == (node.result.rank - 1,)
