"""Matmuls."""

import numpy as np

from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.dtypes import Array, Kind
from pyxc.ir.graph import Node
from pyxc.ir.primitive import primitive, require, require_kind, require_one_dtype
from pyxc.ir.types import TensorType


def _matmul(
    x: Array, y: Array, transpose_x: bool = False, transpose_y: bool = False, **_: bool
) -> Array:
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


def _transposed(x: TensorType) -> TensorType:
    return x.with_shape((*x.shape[:-2], x.shape[-1], x.shape[-2]))


@primitive(_matmul)
def matmul(
    x: TensorType,
    y: TensorType,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    tf32: bool = False,
) -> TensorType:
    """`[..., m, k]` times `[..., k, n]`, with equal leading axes.

    An operand marked as transposed comes with its last two axes swapped. With `tf32`, a target may
    round `f32` operands to 11 significant bits.
    """
    require_one_dtype(x, y)
    require_kind(x, Kind.ARITHMETIC)
    require(x.rank == y.rank >= 2, "operands must have one rank, at least 2")
    x, y = _transposed(x) if transpose_x else x, _transposed(y) if transpose_y else y
    require(x.shape[:-2] == y.shape[:-2], "leading axes must be equal")
    require(x.shape[-1] == y.shape[-2], f"cannot contract {x.shape[-1]} with {y.shape[-2]}")
    return x.with_shape((*x.shape[:-1], y.shape[-1]))


def _panel_matmul(x: Array, panels: Array, columns: int, **_: bool) -> Array:
    whole = np.moveaxis(x[:, None] @ panels, 1, 2)
    return whole.reshape(*x.shape[:2], -1)[..., :columns].reshape(-1)


@primitive(_panel_matmul)
def panel_matmul(
    x: TensorType, panels: TensorType, *, columns: Dim, tf32: bool = False
) -> TensorType:
    """GEMM of `[b, m, k]` by panels `[b, p, k, w]`: each row's first `columns`, flattened."""
    require_one_dtype(x, panels)
    require_kind(x, Kind.FLOAT)
    require((x.rank, panels.rank) == (3, 4), "operands must be [b, m, k] and [b, p, k, w]")
    batch, count, k, width = panels.shape
    require(x.shape[::2] == (batch, k), "the operands must agree on b and k")
    require(not surely_less(count * width, columns), f"the panels lack {columns} columns")
    return x.with_shape([batch * x.shape[1] * columns])


def precision_of(node: Node) -> dict[str, bool]:
    """The attributes that a product keeps when it is rewritten."""
    return {"tf32": True} if node.attributes.get("tf32") else {}
