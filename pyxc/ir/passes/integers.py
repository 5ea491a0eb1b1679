"""Passes that act on the ranges of integers."""

from pyxc.ir import ops, prims
from pyxc.ir.analysis import Ranges
from pyxc.ir.analysis.ranges import TRUE, range_of
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite

_COMPARISONS = (prims.less, prims.less_equal, prims.equal, prims.not_equal)
# These give the same numbers in any width that holds their operands and results. Shifts do not.
_WIDTH_BLIND = (
    *(prims.add, prims.sub, prims.mul, prims.div, prims.neg, prims.abs_, prims.max_, prims.min_),
    *(prims.and_, prims.or_, prims.xor, prims.select, *_COMPARISONS),
    *(prims.reshape, prims.transpose, prims.broadcast, prims.slice_, prims.reverse),
    *(prims.pad, prims.concatenate, prims.patches),
    *(prims.reduce_sum, prims.reduce_max, prims.reduce_min),
)


def remove_index_clamps(graph: Graph) -> Graph:
    """Drops the clamps, bounds tests and checks that integer ranges prove needless."""
    ranges = Ranges()

    @on(prims.max_, prims.min_)
    def drop_clamp(node: Node) -> Replacement:
        if node.result.dtype.is_inexact:
            return None
        for small, large in (node.operands, node.operands[::-1]):
            below, above = ranges[small], ranges[large]
            if below and above and below.high <= above.low:
                return large if node.op is prims.max_ else small
        return None

    @on(*_COMPARISONS)
    def decide_comparison(node: Node) -> Replacement:
        truth = None if node.operands[0].dtype.is_inexact else ranges[node.result]
        return ops.full(node.result.type, truth.low) if truth and truth.low == truth.high else None

    @on(prims.check)
    def drop_check(node: Node) -> Replacement:
        return () if ranges[node.operands[0]] == TRUE else None

    return rewrite(graph, drop_clamp, decide_comparison, drop_check)


def narrow_integers(graph: Graph) -> Graph:
    """Computes in i32 the i64 values that ranges prove to fit, starting from iotas."""
    ranges = Ranges()

    def fits(x: Value) -> bool:
        bounds = ranges[x]
        return bounds is not None and range_of(DType.i32).covers(bounds)

    def narrows_freely(x: Value) -> bool:
        """Narrowing anything else would add a conversion to save part of one op."""
        widened = x.made_by(prims.convert)
        if widened and not widened.operands[0].dtype.is_inexact:
            return fits(x)
        return (bool(x.made_by(prims.constant)) or ops.splat_of(x) is not None) and fits(x)

    @on(prims.iota)
    def narrow_iota(node: Node) -> Replacement:
        if node["dtype"] is not DType.i64 or not fits(node.result):
            return None
        return ops.convert(prims.iota(size=node["size"], dtype=DType.i32), DType.i64)

    @on(*_WIDTH_BLIND)
    def narrow_op(node: Node) -> Replacement:
        assert isinstance(node.op, Primitive)
        wide = [operand for operand in node.operands if operand.dtype is DType.i64]
        if not (wide and all(map(narrows_freely, wide)) and fits(node.result)):
            return None
        if all(ops.splat_of(operand) is not None for operand in node.operands):
            return None
        return ops.convert(
            node.op(*map(_narrowed, node.operands), **node.attributes), node.result.dtype
        )

    @on(prims.gather, prims.scatter)
    def narrow_indices(node: Node) -> Replacement:
        assert isinstance(node.op, Primitive)
        table, rows, *updates = node.operands
        if rows.dtype is not DType.i64 or not narrows_freely(rows):
            return None
        return node.op(table, _narrowed(rows), *updates, **node.attributes)

    return rewrite(graph, narrow_iota, narrow_op, narrow_indices)


def _narrowed(x: Value) -> Value:
    if x.dtype is not DType.i64:
        return x
    if widened := x.made_by(prims.convert):
        return ops.convert(widened.operands[0], DType.i32)
    if literal := x.made_by(prims.constant):
        return prims.constant(value=DType.i32.cast(literal["value"]))
    splat = ops.splat_of(x)
    assert splat is not None
    return ops.full(x.type.with_dtype(DType.i32), splat)
