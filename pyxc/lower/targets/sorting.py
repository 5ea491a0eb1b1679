"""The form of long sorts."""

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.counting import repeat
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite

# The longest axis that is left to IREE's own sort.
LONGEST_SORT = 256


def expand_long_sorts(graph: Graph) -> Graph:
    """IREE's sort takes quadratic time, so a long one becomes a loop over a bitonic network."""
    return rewrite(graph, _as_network)


@on(prims.sort)
def _as_network(node: Node) -> Replacement:
    axis = node["axis"]
    length = node.operands[0].shape[axis]
    if not isinstance(length, int) or length <= LONGEST_SORT:
        return None
    masks = _partner_masks(length)

    def exchange(turn: Value, keys: Value, places: Value) -> list[Value]:
        mask = prims.gather(prims.constant(value=np.array(masks, np.int32)), turn)
        own = prims.iota(size=length, dtype=DType.i32)
        # A partner past the end stands for a key that sorts last, and so never moves.
        partner = ops.where((own ^ mask) < length, own ^ mask, own)
        their_keys, their_places = prims.gather(keys, partner), prims.gather(places, partner)
        low, high = (keys, their_keys) if node["descending"] else (their_keys, keys)
        is_first = ops.sorts_below(low, high)
        is_first = is_first | (~ops.sorts_below(high, low) & (their_places < places))
        swaps = ops.equal(is_first, ops.unsqueeze(own < partner, 1))
        return [ops.where(swaps, their_keys, keys), ops.where(swaps, their_places, places)]

    moved = [ops.move_axis(each, axis, 0) for each in node.operands]
    keys, *carried = (ops.flatten(each, 1) for each in moved)
    keys, places = repeat(len(masks), exchange, [keys, ops.iota(keys.shape, 0, DType.i32)])
    results = [keys, *(ops.take_along(each, 0, places) for each in carried)]
    return [ops.move_axis(ops.reshape(each, moved[0].shape), 0, axis) for each in results]


def _partner_masks(length: int) -> list[int]:
    """At each turn, an element is compared with the one whose index differs in these bits."""
    masks = []
    for level in range((length - 1).bit_length()):
        masks += [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]
    return masks
