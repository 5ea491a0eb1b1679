"""Expands long sorts into bitonic sorting networks, and `top_k` into reductions."""

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library.counting import repeat
from pyxc.ir.library.top_k import top_k
from pyxc.ir.rewrite import Replacement, on, rewrite

# The longest axis that is left to IREE's own sort.
MAX_SORT_LENGTH = 256
_MAX_AXIS_LENGTH = 1 << 31


def expand_top_k(graph: Graph) -> Graph:
    """Rewrites `top_k`, for which StableHLO has no op."""
    return rewrite(graph, _top_k_as_reductions)


@on(prims.top_k)
def _top_k_as_reductions(node: Node) -> Replacement:
    return top_k(node.operands[0], node["count"])


def expand_long_sorts(graph: Graph) -> Graph:
    """IREE's sort takes quadratic time, so a long one becomes a loop over a bitonic network."""
    return rewrite(graph, _long_sort_as_network)


@on(prims.sort)
def _long_sort_as_network(node: Node) -> Replacement:
    is_short = surely_less(node.operands[0].shape[node["axis"]], MAX_SORT_LENGTH + 1)
    return None if is_short else _as_network(node)


def _as_network(node: Node) -> list[Value]:
    axis = node["axis"]
    length = node.operands[0].shape[axis]
    masks = _partner_masks(length if isinstance(length, int) else _MAX_AXIS_LENGTH)

    def exchange(stage: Value, keys: Value, places: Value) -> list[Value]:
        mask = prims.gather(prims.constant(value=np.array(masks, np.int32)), stage)
        own = prims.iota(size=length, dtype=DType.i32)
        # A partner past the end stands for a key that sorts last, and so never moves.
        partner = ops.where((own ^ mask) < ops.scalar(length, DType.i32), own ^ mask, own)
        their_keys, their_places = prims.gather(keys, partner), prims.gather(places, partner)
        low, high = (keys, their_keys) if node["descending"] else (their_keys, keys)
        is_first = ops.sorts_below(low, high)
        is_first = is_first | (~ops.sorts_below(high, low) & (their_places < places))
        swaps = ops.equal(is_first, ops.unsqueeze(own < partner, 1))
        return [ops.where(swaps, their_keys, keys), ops.where(swaps, their_places, places)]

    moved = [ops.move_axis(each, axis, 0) for each in node.operands]
    keys, *carried = (ops.flatten(each, 1) for each in moved)
    keys, places = repeat(
        _stage_count(length), exchange, [keys, ops.iota(keys.shape, 0, DType.i32)]
    )
    results = [keys, *(ops.take_along(each, 0, places) for each in carried)]
    return [ops.move_axis(ops.reshape(each, moved[0].shape), 0, axis) for each in results]


def _stage_count(length: Dim) -> Value | int:
    """The number of stages to run. A shorter axis's network is a prefix of a longer one's."""
    if isinstance(length, int):
        return len(_partner_masks(length))
    size, total = ops.scalar(length, DType.i64), ops.scalar(0, DType.i64)
    for level in range((_MAX_AXIS_LENGTH - 1).bit_length()):
        total = ops.where(size > (1 << level), total + (level + 1), total)
    return total


def _partner_masks(length: int) -> list[int]:
    """For each stage, the mask that is XORed with an element's index to find its partner."""
    masks = []
    for level in range((length - 1).bit_length()):
        masks += [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]
    return masks
