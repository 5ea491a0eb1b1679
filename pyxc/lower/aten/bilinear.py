"""The product of three tensors that `nn.Bilinear` and its gradients are made of."""

from collections.abc import Collection, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import product
from pyxc.ir.graph import Value
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering

Axes = Sequence[int]


def _contract(x: Value, y: Value, summed: Collection[int]) -> Value:
    """`(x * y).sum(summed, keepdim=True)` as a matmul."""
    x = ops.sum_(x, [axis for axis in summed if y.shape[axis] == 1], keep=True)
    y = ops.sum_(y, [axis for axis in summed if x.shape[axis] == 1], keep=True)
    if not summed:
        return x * y
    inner, kept = sorted(summed), ops.other_axes(x.rank, list(summed))
    batch = [axis for axis in kept if x.shape[axis] == y.shape[axis]]
    rows = [axis for axis in kept if axis not in batch and y.shape[axis] == 1]
    columns = [axis for axis in kept if axis not in batch + rows]

    def matrices(operand: Value, first: Axes, second: Axes, absent: Axes) -> Value:
        sizes = [product(operand.shape[axis] for axis in axes) for axes in (batch, first, second)]
        return ops.reshape(ops.transpose(operand, [*batch, *first, *second, *absent]), sizes)

    result = prims.matmul(matrices(x, rows, inner, columns), matrices(y, inner, columns, rows))
    shape, order = ops.common_shape(x.shape, y.shape), [*batch, *rows, *columns, *inner]
    result = ops.reshape(result, (1 if axis in summed else shape[axis] for axis in order))
    return ops.transpose(result, ops.inverse_order(order))


def _with_axes(x: Value, new: Axes) -> Value:
    rank = x.rank + len(new)
    for axis in sorted(each % rank for each in new):
        x = ops.unsqueeze(x, axis)
    return widen(x)


@lowering(aten._trilinear.default)
def trilinear(
    out: Out,
    x: Value,
    y: Value,
    z: Value,
    new_in_x: Axes,
    new_in_y: Axes,
    new_in_z: Axes,
    summed: Axes,
    unrolled: int,
) -> Value:
    if any(each.type.is_empty for each in (x, y, z)):
        return ops.full(out.type, 0)
    x, y, z = _with_axes(x, new_in_x), _with_axes(y, new_in_y), _with_axes(z, new_in_z)
    axes = {axis % x.rank for axis in summed}
    early = {axis for axis in axes if z.shape[axis] == 1}
    result = _contract(_contract(x, y, early), z, axes - early)
    return ops.reshape(cast(result, out.dtype), out.shape)
