"""Algebraic identities that hold for every input: NaN, infinities, signed zeros and wraparound.

So `x + 0.0`, `x * 0.0`, `x - x` and `x == x` stay as they are for floats.
"""

import math
from collections.abc import Callable
from typing import Any

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite

Elements = dict[Any, Callable[[DType], Number]]

# The `e` for which `op(x, e)` is `x`. Adding +0.0 would turn -0.0 into +0.0.
_NEUTRAL: Elements = {
    prims.add: lambda _: -0.0,
    prims.sub: lambda _: 0,
    prims.mul: lambda _: 1,
    prims.div: lambda _: 1,
    prims.max_: lambda dtype: dtype.lowest,
    prims.min_: lambda dtype: dtype.highest,
    prims.and_: lambda _: -1,
    prims.or_: lambda _: 0,
    prims.xor: lambda _: 0,
    prims.shift_left: lambda _: 0,
    prims.shift_right: lambda _: 0,
}
# The `e` for which `op(x, e)` is `e`, unless `x` is a float.
_ABSORBING: Elements = {prims.mul: lambda _: 0, prims.and_: lambda _: 0, prims.or_: lambda _: -1}
# What `op(x, x)` is, unless `x` is a float.
_WITH_ITSELF: dict[Any, int] = {
    prims.sub: 0,
    prims.xor: 0,
    prims.equal: True,
    prims.not_equal: False,
    prims.less: False,
    prims.less_equal: True,
}


def simplify(graph: Graph) -> Graph:
    """Applies algebraic identities that change no result, NaN and signed zeros included."""
    return rewrite(
        graph,
        _drop_neutral_operand,
        _keep_absorbing_operand,
        _drop_repeated_operand,
        _cancel_with_itself,
        _undo_twice,
        _abs_ignores_sign,
        _absorb_negation,
        _multiply_by_exact_reciprocal,
        _decide_select,
    )


@on(*_NEUTRAL)
def _drop_neutral_operand(node: Node) -> Replacement:
    # Multiplying a complex number by 1 gives NaN if one of its parts is infinite.
    found = None if node.result.dtype.is_complex else _split_off(node, _NEUTRAL)
    return found and found[0]


@on(*_ABSORBING)
def _keep_absorbing_operand(node: Node) -> Replacement:
    found = None if node.result.dtype.is_inexact else _split_off(node, _ABSORBING)
    return found and found[1]


def _split_off(node: Node, elements: Elements) -> tuple[Value, Value] | None:
    """The other operand and the op's special element, if one operand is that element."""
    x, y = node.operands
    element = elements[node.op](x.dtype)
    if _is_exactly(y, element):
        return x, y
    return (y, x) if node.op in prims.COMMUTATIVE and _is_exactly(x, element) else None


def _is_exactly(x: Value, number: Number) -> bool:
    splat = ops.splat_of(x)
    return splat is not None and splat.tobytes() == x.dtype.cast(number).tobytes()


@on(prims.max_, prims.min_, prims.and_, prims.or_)
def _drop_repeated_operand(node: Node) -> Replacement:
    x, y = node.operands
    return x if x is y else None


@on(*_WITH_ITSELF)
def _cancel_with_itself(node: Node) -> Replacement:
    x, y = node.operands
    if x is not y or x.dtype.is_inexact:
        return None
    return ops.full(node.result.type, _WITH_ITSELF[node.op])


@on(prims.neg, prims.not_)
def _undo_twice(node: Node) -> Replacement:
    inner = node.operands[0].node
    return inner.operands[0] if inner and inner.op is node.op else None


@on(prims.abs_)
def _abs_ignores_sign(node: Node) -> Replacement:
    (x,) = node.operands
    if x.dtype is DType.u8 or x.made_by(prims.abs_):
        return x
    negation = x.made_by(prims.neg)
    return prims.abs_(negation.operands[0]) if negation else None


@on(prims.add, prims.sub)
def _absorb_negation(node: Node) -> Replacement:
    x, y = node.operands
    opposite = prims.sub if node.op is prims.add else prims.add
    negation = y.made_by(prims.neg)
    return opposite(x, negation.operands[0]) if negation else None


@on(prims.div)
def _multiply_by_exact_reciprocal(node: Node) -> Replacement:
    """Only a power of two has one. Both must be normal, since targets flush denormals."""
    x, y = node.operands
    divisor = ops.splat_of(y)
    if divisor is None or not x.dtype.is_float:
        return None
    size, least = abs(float(divisor)), x.dtype.least_normal
    is_exact = math.frexp(size)[0] == 0.5 and least <= size <= 1 / least
    return x * (1 / float(divisor)) if is_exact else None


@on(prims.select)
def _decide_select(node: Node) -> Replacement:
    condition, if_true, if_false = node.operands
    if if_true is if_false:
        return if_true
    if (holds := ops.splat_of(condition)) is not None:
        return if_true if holds else if_false
    is_condition = (
        if_true.dtype is DType.i1 and _is_exactly(if_true, 1) and _is_exactly(if_false, 0)
    )
    return condition if is_condition else None
