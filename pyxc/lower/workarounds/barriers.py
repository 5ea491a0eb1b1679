"""What the rewrites that stop IREE from fusing have in common."""

from collections.abc import Iterable

from pyxc.ir import prims
from pyxc.ir.graph import Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Pass

REDUCTIONS = (prims.reduce_sum, prims.reduce_max, prims.reduce_min, prims.reduce)


def finished_first(node: Node, operands: Iterable[Value] | None = None) -> list[Value]:
    """The node again, with a barrier after each result."""
    assert isinstance(node.op, Primitive)
    results = node.op.apply(*(node.operands if operands is None else operands), **node.attributes)
    return list(map(prims.barrier, results))


def in_loops_and_branches(transform: Pass) -> Pass:
    """The body of a reduction, whose inputs are all scalars, may hold no barrier."""
    return lambda region: transform(region) if any(x.rank for x in region.inputs) else region
