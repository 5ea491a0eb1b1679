"""The loop of a recurrent layer."""

from collections.abc import Callable, Sequence

import numpy as np

from pyxc.ir.dims import surely_less
from pyxc.ir.dtypes import Array, Kind
from pyxc.ir.graph import Graph
from pyxc.ir.primitive import (
    primitive,
    require,
    require_kind,
    require_one_dtype,
    require_scalar_body,
)
from pyxc.ir.types import TensorType, static


def _recurrence(
    initial: Array, weights: Array, *sequences: Array, body: Callable[..., Sequence[Array]]
) -> Array:
    history, (batch, _, width) = [initial], initial.shape
    factors, _, count, _ = weights.shape
    matrix = weights[..., :width].reshape(factors * width, count * width)
    for step in zip(*sequences, strict=True):
        state = history[-1]
        products = state[:, :factors].reshape(batch, factors * width) @ matrix
        products = products.reshape(batch, count, width)
        parts = body(*products.swapaxes(0, 1), *step, *state.swapaxes(0, 1))
        history.append(np.stack([np.broadcast_to(each, (batch, width)) for each in parts], 1))
    return np.stack(history)


@primitive(_recurrence)
def recurrence(
    initial: TensorType, weights: TensorType, *sequences: TensorType, body: Graph
) -> TensorType:
    """The states `[time + 1, batch, parts, width]` of a recurrent layer, from `initial` on.

    Each step multiplies the state's first parts by `weights`, which are `[factors, width, products,
    width]` and may be padded at the end. The elementwise `body` maps those products, that step of
    each `[time, batch, width]` sequence, and the state's parts to the next state's parts.
    """
    require_kind(initial, Kind.FLOAT)
    require_one_dtype(initial, weights)
    require((initial.rank, weights.rank) == (3, 4), "the state needs 3 axes, and the weights 4")
    (batch, parts, width), (factors, _, count, _) = initial.shape, weights.shape
    fits = weights.shape[1] == width and surely_less(width - 1, weights.shape[3])
    require(fits, f"the weights must have the width {width}")
    require(0 < static(factors) <= static(parts), "the factors must be parts of the state")
    shapes = {each.shape for each in sequences}
    require(len(shapes) == 1, "it needs sequences of one shape")
    require(sequences[0].shape[1:] == (batch, width), f"each step must be {[batch, width]}")
    state = [initial] * static(parts)
    require_scalar_body(body, [*[initial] * static(count), *sequences, *state], state)
    return initial.with_shape((sequences[0].shape[0] + 1, *initial.shape))


recurrence.is_sealed = True
