"""Primitives that combine the elements along axes, in no promised order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyxc.ir.dtypes import Array, DType, Kind, Number
from pyxc.ir.graph import Graph
from pyxc.ir.primitive import (
    Primitive,
    primitive,
    require,
    require_axes,
    require_kind,
    require_scalar_body,
)
from pyxc.ir.prims import elementwise
from pyxc.ir.types import Axes, TensorType


def _reduced(x: TensorType, axes: Axes) -> TensorType:
    require_axes(axes, x.rank)
    return x.with_shape(size for axis, size in enumerate(x.shape) if axis not in axes)


class Reduction(Primitive):
    """A reduction by one elementwise primitive, starting from that primitive's identity."""

    def __init__(
        self,
        name: str,
        combine: Primitive,
        ufunc: np.ufunc,
        identity: Callable[[DType], Number],
        doc: str,
    ) -> None:
        def rule(x: TensorType, *, axes: Axes) -> TensorType:
            combine.type_rule(x, x)
            return _reduced(x, axes)

        def evaluate(x: Array, axes: Axes) -> Any:
            dtype = DType.of(x)
            # The reference should not drift on long sums.
            wide = x.astype(dtype.double.numpy) if dtype.is_inexact else x
            return ufunc.reduce(wide, axes, initial=identity(dtype))

        super().__init__(name, doc, rule, evaluate)
        self.combine = combine
        self.identity = identity


reduce_sum = Reduction("reduce_sum", elementwise.add, np.add, lambda _: 0, "The sum.")
reduce_max = Reduction(
    "reduce_max", elementwise.max_, np.maximum, lambda t: t.lowest, "The largest element."
)
reduce_min = Reduction(
    "reduce_min", elementwise.min_, np.minimum, lambda t: t.highest, "The least element."
)


def _reduce(*operands: Array, axes: Axes, body: Callable[..., Sequence[Array]]) -> list[Array]:
    count = len(operands) // 2
    kept = tuple(size for axis, size in enumerate(operands[0].shape) if axis not in axes)
    length = math.prod(operands[0].shape[axis] for axis in axes)
    stacks = [
        np.concatenate(
            [
                np.broadcast_to(initial, (1, *kept)),
                np.moveaxis(x, axes, range(len(axes))).reshape(length, *kept),
            ]
        )
        for x, initial in zip(operands[:count], operands[count:], strict=True)
    ]
    # The body is elementwise, so it can combine two halves of the stack at once.
    while half := len(stacks[0]) // 2:
        merged = body(*(s[:half] for s in stacks), *(s[half : 2 * half] for s in stacks))
        stacks = [
            np.concatenate([np.broadcast_to(new, (half, *kept)), old[2 * half :]])
            for new, old in zip(merged, stacks, strict=True)
        ]
    return [stack[0] for stack in stacks]


@primitive(_reduce)
def reduce(*operands: TensorType, axes: Axes, body: Graph) -> list[TensorType]:
    """Reduces several tensors together. The operands are the tensors, then their identities.

    `body` combines two sets of scalars into one, and must be associative and commutative.
    """
    count = len(operands) // 2
    tensors, scalars = operands[:count], operands[count:]
    require(len({each.shape for each in tensors}) == 1, "the tensors must have one shape")
    require(scalars == tuple(x.with_shape(()) for x in tensors), "each tensor needs an identity")
    fits = body.input_types == scalars * 2 and body.output_types == scalars
    require(fits, f"the body must combine two of {list(scalars)} into one")
    require_scalar_body(body, scalars * 2, scalars)
    return [_reduced(x, axes) for x in tensors]


def _cumsum(x: Array, axis: int) -> Array:
    dtype = DType.of(x)
    return np.cumsum(x.astype(dtype.double.numpy) if dtype.is_inexact else x, axis)


@primitive(_cumsum)
def cumsum(x: TensorType, *, axis: int) -> TensorType:
    """Running sums along `axis`."""
    require_axes((axis,), x.rank)
    require_kind(x, Kind.ARITHMETIC)
    return x
