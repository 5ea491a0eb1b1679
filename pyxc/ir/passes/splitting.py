"""Turning complex arithmetic into real arithmetic, which every pass and target handles well."""

import functools
from collections.abc import Iterable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library.complexes import join, parts, real
from pyxc.ir.passes.dead_code import eliminate_dead_code
from pyxc.ir.passes.editing import splice
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite, unchanged
from pyxc.ir.types import TensorType

_BILINEAR = (prims.mul, prims.matmul, prims.convolution, prims.filter_gradient)


def split_complex(graph: Graph) -> Graph:
    """Computes on real and imaginary parts, so that only inputs and outputs stay complex."""
    if not has_complex(graph):
        return graph
    return eliminate_dead_code(rewrite(graph, _on_parts, in_regions=unchanged))


def has_complex(graph: Graph) -> bool:
    made = (result for node in graph.walk() for result in node.results)
    return any(value.dtype.is_complex for value in (*graph.inputs, *made))


def _on_parts(node: Node) -> Replacement:
    op, operands = node.op, node.operands
    if not isinstance(op, Primitive) or op is prims.complex_:
        return None
    if node.regions:
        regions = {name: _with_real_signature(each) for name, each in node.regions.items()}
        return _joined(
            node.result_types, op.apply(*_flattened(operands), **{**node.attributes, **regions})
        )
    if not any(value.dtype.is_complex for value in operands + node.results):
        return None
    if op in (prims.real, prims.imag):
        joined = operands[0].made_by(prims.complex_)
        return joined.operands[op is prims.imag] if joined else None
    if op is prims.constant:
        return join(*(op(value=each.copy()) for each in (node["value"].real, node["value"].imag)))
    if op is prims.iota:
        return _converted(op(size=node["size"], dtype=node["dtype"].part), node["dtype"])
    if op is prims.convert:
        return _converted(operands[0], node["dtype"])
    if op is prims.div:
        return _quotient(*parts(operands[0]), *parts(operands[1]))
    apply = functools.partial(op.apply, **node.attributes)
    if op in _BILINEAR:
        (a, b), (c, d) = map(parts, operands)
        return join(apply(a, c)[0] - apply(b, d)[0], apply(a, d)[0] + apply(b, c)[0])

    # Every other op applies to the real and imaginary parts separately.
    split = [parts(each) if each.dtype.is_complex else (each, each) for each in operands]
    firsts, seconds = (apply(*side) for side in zip(*split, strict=True))
    if op is prims.equal:
        return firsts[0] & seconds[0]
    if op is prims.not_equal:
        return firsts[0] | seconds[0]
    pairs = zip(node.results, firsts, seconds, strict=True)
    return [join(x, y) if result.dtype.is_complex else x for result, x, y in pairs]


def _converted(x: Value, dtype: DType) -> Value:
    if dtype.is_complex:
        return join(*(ops.convert(part, dtype.part) for part in parts(x)))
    if dtype is DType.i1:
        first, second = (ops.convert(part, dtype) for part in parts(x))
        return first | second
    return ops.convert(real(x), dtype)


def _quotient(a: Value, b: Value, c: Value, d: Value) -> Value:
    """`(a + bi) / (c + di)` by Smith's method, which squares nothing and so stays in range."""
    is_flat = prims.abs_(c) >= prims.abs_(d)
    # If `|d| > |c|`, multiplying numerator and denominator by -i swaps their roles.
    a, b, c, d = (ops.where(is_flat, *choices) for choices in [(a, b), (b, -a), (c, d), (d, -c)])
    slope = d / c
    length = c + d * slope
    is_zero = ops.equal(c, 0) & is_flat
    return join(
        ops.where(is_zero, a / prims.abs_(c), (a + b * slope) / length),
        ops.where(is_zero, b / prims.abs_(c), (b - a * slope) / length),
    )


def _flattened(values: Iterable[Value]) -> list[Value]:
    return [part for each in values for part in (parts(each) if each.dtype.is_complex else [each])]


def _joined(types: Sequence[TensorType], flat: Iterable[Value]) -> list[Value]:
    left = iter(flat)
    return [join(next(left), next(left)) if each.dtype.is_complex else next(left) for each in types]


def _with_real_signature(region: Graph) -> Graph:
    def body(*flat: Value) -> list[Value]:
        return _flattened(splice(region, _joined(region.input_types, flat)))

    types = [
        each.with_dtype(each.dtype.part)
        for each in region.input_types
        for _ in range(1 + each.dtype.is_complex)
    ]
    return split_complex(trace(body, *types))
