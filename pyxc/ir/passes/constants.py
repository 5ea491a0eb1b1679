"""Constant folding."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import surely_less
from pyxc.ir.dtypes import Array
from pyxc.ir.evaluator import evaluate_node
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite

# Larger constants would bloat the program, and are cheap to compute in it.
MAX_FOLDED_ELEMENTS = 256


def fold_constants(graph: Graph) -> Graph:
    """Computes now what depends on no input."""
    return rewrite(graph, _drop_passed_check, _fold_moved_splat, _fold_splats, _fold_literals)


@on(prims.check)
def _drop_passed_check(node: Node) -> Replacement:
    return () if ops.splat_of(node.operands[0]) else None


@on(prims.reshape, prims.transpose, prims.slice_, prims.reverse, prims.broadcast)
def _fold_moved_splat(node: Node) -> Replacement:
    number = ops.splat_of(node.operands[0])
    return None if number is None else ops.full(node.result.type, number)


def _fold_splats(node: Node) -> Replacement:
    if not (isinstance(node.op, Primitive) and node.op.is_elementwise):
        return None
    numbers = [number for each in node.operands if (number := ops.splat_of(each)) is not None]
    if len(numbers) < len(node.operands):
        return None
    return ops.full(node.result.type, evaluate_node(node, numbers, {})[0])


def _fold_literals(node: Node) -> Replacement:
    if not isinstance(node.op, Primitive) or not node.operands or not node.results:
        return None
    # A loop may never end, and a slice's start may be a symbol.
    if node.op in (prims.barrier, prims.broadcast) or node.regions or node.symbolic_attributes:
        return None
    if not all(surely_less(each.size, MAX_FOLDED_ELEMENTS + 1) for each in node.results):
        return None
    arrays = [array for each in node.operands if (array := _literal(each)) is not None]
    if len(arrays) < len(node.operands):
        return None
    return [prims.constant(value=array.copy()) for array in evaluate_node(node, arrays, {})]


def _literal(x: Value) -> Array | None:
    """The elements of a small value that is a constant, an iota or a broadcast of either."""
    node = x.node
    if node is None or not surely_less(x.size, MAX_FOLDED_ELEMENTS + 1):
        return None
    if node.op in (prims.constant, prims.iota):
        return evaluate_node(node, [], {})[0]
    if node.op is prims.broadcast and not node.operands[0].made_by(prims.broadcast):
        source = _literal(node.operands[0])
        return None if source is None else evaluate_node(node, [source], {})[0]
    return None
