"""Local simplifications that change no result, NaN and signed zeros included."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite


def simplify(graph: Graph) -> Graph:
    """Merges chains of layout ops, and drops arithmetic that does nothing."""
    return rewrite(graph, *LAYOUT_RULES, _drop_neutral_operand, _decide_select, repeat=True)


@on(prims.reshape)
def _merge_reshapes(node: Node) -> Replacement:
    (x,) = node.operands
    if inner := x.made_by(prims.reshape):
        return ops.reshape(inner.operands[0], node["shape"])
    return x if x.shape == node["shape"] else None


@on(prims.transpose)
def _merge_transposes(node: Node) -> Replacement:
    (x,) = node.operands
    if inner := x.made_by(prims.transpose):
        return ops.transpose(inner.operands[0], (inner["order"][axis] for axis in node["order"]))
    return x if node["order"] == tuple(range(x.rank)) else None


@on(prims.broadcast)
def _merge_broadcasts(node: Node) -> Replacement:
    (x,) = node.operands
    if inner := x.made_by(prims.broadcast):
        axes = (node["axes"][axis] for axis in inner["axes"])
        return ops.broadcast(inner.operands[0], node["shape"], axes)
    return x if x.shape == node["shape"] else None


@on(prims.transpose)
def _transpose_before_broadcast(node: Node) -> Replacement:
    inner = node.operands[0].made_by(prims.broadcast)
    if inner is None:
        return None
    places = [node["order"].index(axis) for axis in inner["axes"]]
    small = ops.transpose(inner.operands[0], ops.inverse_order(places))
    return ops.broadcast(small, node.result.shape, sorted(places))


LAYOUT_RULES = (_merge_reshapes, _merge_transposes, _merge_broadcasts, _transpose_before_broadcast)


@on(prims.add, prims.sub, prims.mul, prims.div)
def _drop_neutral_operand(node: Node) -> Replacement:
    x, y = node.operands
    # Adding +0.0 is not neutral: it turns -0.0 into +0.0.
    neutral = -0.0 if node.op is prims.add else 0.0 if node.op is prims.sub else 1.0
    if _is_exactly(y, neutral):
        return x
    return y if node.op in (prims.add, prims.mul) and _is_exactly(x, neutral) else None


@on(prims.select)
def _decide_select(node: Node) -> Replacement:
    condition, if_true, if_false = node.operands
    holds = ops.splat_of(condition)
    return None if holds is None else if_true if holds else if_false


def _is_exactly(x: Value, number: float) -> bool:
    splat = ops.splat_of(x)
    return splat is not None and splat.tobytes() == x.dtype.cast(number).tobytes()
