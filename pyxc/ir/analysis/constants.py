"""Which values are known before the graph runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyxc.ir import prims
from pyxc.ir.analysis.dataflow import Forward
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.evaluator import evaluate_node
from pyxc.ir.graph import Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.types import static

# Larger constants would bloat the program, and are cheap to compute in it. Splats have no limit.
MAX_FOLDED_ELEMENTS = 256

_ONLY_MOVE = frozenset(
    {
        prims.reshape,
        prims.transpose,
        prims.broadcast,
        prims.slice_,
        prims.reverse,
        prims.pad,
        prims.concatenate,
    }
)


class Constant(NamedTuple):
    """Elements as bytes, so that `==` tells `-0.0` from `0.0`. A splat has the shape `()`."""

    dtype: DType
    shape: tuple[int, ...]
    data: bytes

    @staticmethod
    def of(array: Array) -> "Constant | None":
        data = array.tobytes()
        first = data[: array.itemsize]
        if array.size and data == first * array.size:
            return Constant(DType.of(array), (), first)
        fits = 0 < array.size <= MAX_FOLDED_ELEMENTS
        return Constant(DType.of(array), array.shape, data) if fits else None

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype.numpy).reshape(self.shape)

    @property
    def is_splat(self) -> bool:
        return not self.shape


class Constants(Forward[Constant | None]):
    """Each value's elements, or None if they are not known."""

    def unknown(self, value: Value) -> None:
        return None

    def join(self, first: Constant | None, second: Constant | None) -> Constant | None:
        return first if first == second else None

    def transfer(
        self, node: Node, operands: Sequence[Constant | None]
    ) -> Sequence[Constant | None]:
        op, known = node.op, [each for each in operands if each is not None]
        nothing = [None] * len(node.results)
        if len(known) < len(operands) or not isinstance(op, Primitive):
            return nothing
        if op is prims.barrier or op.has_effect:
            return nothing
        if op is prims.constant:
            return [Constant.of(node["value"])]
        if all(each.is_splat for each in known):
            if op in _ONLY_MOVE and len(set(known)) == 1:
                return known[:1]
            if op.is_elementwise:
                return _evaluated(node, [each.array for each in known])
        if node.symbolic_attributes or not all(map(_is_small, node.operands + node.results)):
            return nothing
        shapes = (tuple(map(static, operand.shape)) for operand in node.operands)
        return _evaluated(node, list(map(np.broadcast_to, (each.array for each in known), shapes)))


def _is_small(value: Value) -> bool:
    return value.type.is_static and 0 < static(value.size) <= MAX_FOLDED_ELEMENTS


def _evaluated(node: Node, operands: Sequence[Array]) -> list[Constant | None]:
    return [Constant.of(array) for array in evaluate_node(node, operands, {})]
