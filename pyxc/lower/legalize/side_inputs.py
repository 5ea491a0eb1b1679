"""Moves the arithmetic of a mask or a bias into attention's kernel, so that it is never stored.

It does so for a side input that is an elementwise function of values for each row and for each
column, such as `where(column <= row, 0, -inf)`.
"""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.editing import splice
from pyxc.ir.primitive import Primitive
from pyxc.lower.legalize import bodies

_MAX_OPS = 32
_MAX_SIDES = 12

# Makes a scalar of the body, from the scalars of its side inputs.
_Scalar = Callable[[dict[Value, Value]], Value]


class _NotInlined(Exception):
    pass


def inline_sides(body: Graph, sides: Sequence[Value], kept: int = 0) -> tuple[Graph, list[Value]]:
    """A chained matmul's new body and side inputs. The body takes the dot products first.

    The last `kept` side inputs stay as they are.
    """
    leaves: list[Value] = []
    scalars: list[_Scalar] = []
    for at, side in enumerate(sides):
        inliner = _Inliner(_MAX_SIDES - len(leaves))
        try:
            is_kept = at >= len(sides) - kept
            scalars.append(inliner.restart_with(side) if is_kept else inliner.scalar(side, ()))
        except _NotInlined:
            scalars.append(inliner.restart_with(side))
        leaves += inliner.leaves
    dots = len(body.inputs) - len(sides)

    def inlined(*inputs: Value) -> Sequence[Value]:
        given = dict(zip(leaves, inputs[dots:], strict=True))
        return splice(body, [*inputs[:dots], *(each(given) for each in scalars)])

    types = (each.type.with_shape(()) for each in leaves)
    return trace(inlined, *body.input_types[:dots], *types), leaves


class _Inliner:
    def __init__(self, room: int) -> None:
        self.leaves: list[Value] = []
        self._room, self._ops = room, 0

    def restart_with(self, side: Value) -> _Scalar:
        self.leaves = [side]
        return lambda given: given[side]

    def scalar(self, x: Value, layouts: tuple[Node, ...]) -> _Scalar:
        """`layouts` take `x` to the shape of the scores."""
        node, self._ops = x.node, self._ops + 1
        if node is None or self._ops > _MAX_OPS or x.dtype not in bodies.DTYPES:
            raise _NotInlined
        if (number := ops.splat_of(x)) is not None:
            return lambda _: ops.scalar(number, x.dtype)
        if _keeps_matrices(node):
            return self.scalar(node.operands[0], (node, *layouts))
        if node.op is prims.broadcast and len(self.leaves) < self._room:
            leaf = x
            for layout in layouts:
                leaf = _applied(layout, [leaf])
            self.leaves.append(leaf)
            return lambda given: given[leaf]
        if node.op not in bodies.OPS or node.op is prims.constant:
            raise _NotInlined
        operands = [self.scalar(each, layouts) for each in node.operands]
        return lambda given: _applied(node, [each(given) for each in operands])


def _keeps_matrices(node: Node) -> bool:
    """Whether it is a layout op that takes rows to rows, or transposes each matrix."""
    rank = node.results[0].rank
    if node.op is prims.reshape:
        return node.operands[0].shape[-1:] == node.result.shape[-1:]
    if node.op is prims.transpose:
        return set(node["order"][-2:]) == {rank - 2, rank - 1}
    return node.op is prims.broadcast and node["axes"][-2:] == (rank - 2, rank - 1)


def _applied(node: Node, operands: Sequence[Value]) -> Value:
    assert isinstance(node.op, Primitive)
    return node.op(*operands, **node.attributes)
