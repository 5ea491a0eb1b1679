"""Floats that a captured graph computes from its sizes, such as a scale, as ATen calls on `f64`."""

import functools
from collections.abc import Callable
from typing import Any

import sympy

from pyxc.errors import Unsupported
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp, Node, OperandRef, Value
from pyxc.ir.types import TensorType

_FLOAT = TensorType(DType.f64, ())
# By the name of the sympy expression's class.
_OPS = {
    "Add": "aten.add.Tensor",
    "Mul": "aten.mul.Tensor",
    "IntTrueDiv": "aten.div.Tensor",
    "FloatTrueDiv": "aten.div.Tensor",
    "Max": "aten.maximum",
    "Min": "aten.minimum",
    "Pow": "aten.pow.Tensor_Tensor",
    "FloatPow": "aten.pow.Tensor_Tensor",
    "OpaqueUnaryFn_sqrt": "aten.sqrt",
    "OpaqueUnaryFn_log": "aten.log",
    "OpaqueUnaryFn_log2": "aten.log2",
    "OpaqueUnaryFn_exp": "aten.exp",
}


def computed(expression: Any, as_dim: Callable[[Any], Dim], add: Callable[[Node], Any]) -> Value:
    """`add` puts a node in the graph."""

    def call(op: str, *operands: Value, **attributes: Any) -> Value:
        names = ("self", "exponent" if "pow" in op else "other")
        attributes |= {name: OperandRef(at) for at, name in enumerate(names[: len(operands)])}
        add(node := Node(ForeignOp(op), operands, attributes, [_FLOAT]))
        return node.result

    def value(part: Any) -> Value:
        kind = type(part).__name__
        if isinstance(part, sympy.Number):
            return call("aten.scalar_tensor", s=float(part), dtype=DType.f64)
        if kind == "ToFloat":
            return value(part.args[0])
        if kind in _OPS:
            first, *rest = map(value, part.args)
            apply = functools.partial(call, _OPS[kind])
            return functools.reduce(apply, rest, first) if rest else apply(first)
        if not part.is_integer:
            raise Unsupported(f"{part} is known only at run time")
        return call("aten.scalar_tensor", s=as_dim(part), dtype=DType.f64)

    return value(expression)
