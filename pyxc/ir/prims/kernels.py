"""Primitives that describe fused kernels: their loop nests, and their strided loads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Graph
from pyxc.ir.primitive import primitive, require, require_one_per_axis
from pyxc.ir.types import Shape, TensorType

Sizes = tuple[int, ...]


def _view(x: Array, shift: Any = 0, *, offset: int, sizes: Sizes, strides: Sizes) -> Array:
    places = np.array([offset])
    for size, stride in zip(sizes, strides, strict=True):
        places = np.add.outer(places, np.arange(size) * stride).reshape(-1)
    places = places + shift
    require(bool(((places >= 0) & (places < x.size)).all()), "a view reads outside its operand")
    picked: Array = np.take(x, places)
    return picked


@primitive(_view)
def view(
    x: TensorType, shift: TensorType | None = None, *, offset: Dim, sizes: Shape, strides: Shape
) -> TensorType:
    """The vector of the elements that nested loops of `sizes` reach in the flattened operand.

    They start at `offset` and step by `strides`, and `shift` is added to each place. Every place
    must lie in the operand.
    """
    require_one_per_axis(len(sizes), strides=strides)
    result = x.with_shape([product(sizes)])
    require(shift in (None, result.with_dtype(DType.i64)), "the shift must be i64, one per element")
    return result


@primitive(lambda *operands, body, **_: body(*operands))
def kernel(
    *operands: TensorType, rows: Dim, columns: Dim, across_rows: bool = False, body: Graph
) -> Sequence[TensorType]:
    """`body(operands)`, as one loop nest over `rows` and `columns`. No pass looks inside it.

    Its vectors run along a row, or else `across_rows`.
    """
    require(body.input_types == operands, "the body must take the operands")
    shapes = {each.shape for each in body.output_types}
    require(shapes <= {(rows * columns,), (rows,)}, "a result has one value per element or per row")
    return body.output_types


kernel.is_sealed = True


@primitive(lambda *operands, body: body(*operands))
def strided(*operands: TensorType, body: Graph) -> Sequence[TensorType]:
    """`body(operands)` as one kernel. It is one op, which reads its operands through views."""
    require(body.input_types == operands, "the body must take the operands")
    require(bool(body.nodes), "the body must not be empty")
    require(tuple(body.outputs) == body.nodes[-1].results, "the body must return its last op")
    return body.output_types


strided.is_sealed = True
