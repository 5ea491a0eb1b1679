"""The matrix exponential: halve the matrix, sum Taylor's series, and square the sum."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.library.loops import for_each, loop_while
from pyxc.lower.aten.complex import functions
from pyxc.lower.aten.linalg import stacks
from pyxc.lower.aten.linalg.stacks import sizes, stacked, unstacked
from pyxc.lower.aten.registry import Out, aten, lowering

# For a norm of at most 1, the rest of the series is below double precision's rounding.
_TERMS = 18


@lowering(aten.linalg_matrix_exp.default)
def matrix_exp(out: Out, a: Value) -> list[Value]:
    a = stacked(a)
    if a.type.is_empty or sizes(a)[1] == 1:
        return unstacked(out, functions.exp(a) if a.dtype.is_complex else prims.exp(a))
    norm = stacks.largest(stacks.column_sums(stacks.rough_size(a)))
    is_finite = norm < math.inf
    norm, identity = ops.where(is_finite, norm, 0), stacks.identity(*sizes(a), a.dtype)

    def halve(scale: Value) -> Value:
        return ops.where(norm * scale > 1, scale * 0.5, scale)

    def add_term(k: Value, total: Value) -> Value:
        return identity + prims.matmul(small, total) / ops.convert(k + 1, a.dtype)

    def square(scale: Value, total: Value) -> tuple[Value, Value]:
        return scale * 2, ops.where(scale < 1, prims.matmul(total, total), total)

    every_axis = range(3)
    one = stacks.filled(norm.shape, 1)
    (scale,) = loop_while(lambda scale: ops.any_(norm * scale > 1, every_axis), halve, one)
    small = complexes.scaled(a, scale)
    (total,) = for_each(_TERMS, add_term, identity, backward=True)
    _, total = loop_while(lambda scale, _: ops.any_(scale < 1, every_axis), square, scale, total)
    return unstacked(out, ops.where(is_finite, total, math.nan))
