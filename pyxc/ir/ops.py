"""Short ways to build primitives: these broadcast, accept Python numbers and skip no-ops."""

from collections.abc import Iterable, Sequence

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, SymbolicDim, product
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Graph, Operand, Value
from pyxc.ir.primitive import PRIMITIVES
from pyxc.ir.shape_env import assume_less
from pyxc.ir.types import Shape, TensorType


def scalar(number: complex | Dim | Array, dtype: DType) -> Value:
    if isinstance(number, SymbolicDim):
        return convert(prims.dimension(size=number), dtype)
    return prims.constant(value=dtype.cast(number))


def full(type_: TensorType, number: complex | Dim | Array) -> Value:
    return broadcast_to(scalar(number, type_.dtype), type_.shape)


def splat_of(x: Value) -> Array | None:
    """The one number that fills `x`, as a 0-d array, if it is plainly a constant."""
    if spread := x.made_by(prims.broadcast):
        x = spread.operands[0]
    literal = x.made_by(prims.constant)
    return literal["value"].reshape(()) if literal and x.size == 1 else None


def iota(shape: Sequence[Dim], axis: int, dtype: DType = DType.i64) -> Value:
    """Each element's index along `axis`."""
    return broadcast(prims.iota(size=shape[axis], dtype=dtype), shape, [axis % len(shape)])


def convert(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else prims.convert(x, dtype=dtype)


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else prims.reshape(x, shape=shape)


def flatten(x: Value, first: int = 0, stop: int | None = None) -> Value:
    """Merges the axes in `range(first, stop)` into one."""
    after = () if stop is None else x.shape[stop:]
    return reshape(x, (*x.shape[:first], product(x.shape[first:stop]), *after))


def unsqueeze(x: Value, axis: int) -> Value:
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.rank)) else prims.transpose(x, order=order)


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def swap_axes(x: Value, first: int = -2, second: int = -1) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return transpose(x, order)


def other_axes(rank: int, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis not in axes)


def broadcast(x: Value, shape: Iterable[Dim], axes: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else prims.broadcast(x, shape=shape, axes=tuple(axes))


def broadcast_to(x: Value, shape: Sequence[Dim]) -> Value:
    """Broadcasts as numpy does: trailing axes align, and axes of size 1 stretch."""
    if x.shape == tuple(shape):
        return x
    lead = len(shape) - x.rank
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    squeezed = reshape(x, (x.shape[axis] for axis in kept))
    return broadcast(squeezed, shape, (lead + axis for axis in kept))


def repeat_interleave(x: Value, axis: int, times: Dim) -> Value:
    shape = (*x.shape[: axis + 1], times, *x.shape[axis + 1 :])
    return flatten(broadcast_to(unsqueeze(x, axis + 1), shape), axis, axis + 2)


def common_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise IRError(f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def slice_box(
    x: Value, start: Iterable[Dim], shape: Iterable[Dim], step: Iterable[int] | None = None
) -> Value:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    steps = (1,) * x.rank if step is None else tuple(step)
    return prims.slice_(x, start=tuple(start), shape=shape, step=steps)


def restated(x: Value, shape: Sequence[Dim]) -> Value:
    """`x` with other expressions for its sizes, which the caller knows to have the same values."""
    is_fixed = x.type.is_static and all(isinstance(size, int) for size in shape)
    return x if is_fixed else slice_box(x, [0] * x.rank, shape)


def narrow(x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
    starts: list[Dim] = [0] * x.rank
    shape, steps = list(x.shape), [1] * x.rank
    starts[axis], shape[axis], steps[axis] = start, count, step
    return slice_box(x, starts, shape, steps)


def pad(
    x: Value,
    fill: Operand,
    low: Sequence[Dim],
    high: Sequence[Dim],
    between: Sequence[int] | None = None,
) -> Value:
    """Pads each axis. A negative amount cuts elements off instead."""

    def cut(amount: Dim) -> Dim:
        return -amount if not assume_less(-1, amount) and assume_less(amount, 0) else 0

    gaps = (0,) * x.rank if between is None else tuple(between)
    before, after = (tuple(amount + cut(amount) for amount in side) for side in (low, high))
    if any((*before, *after, *gaps)):
        x = prims.pad(x, _as_value(fill, x.dtype), low=before, high=after, between=gaps)
    left = (size - cut(a) - cut(b) for size, a, b in zip(x.shape, low, high, strict=True))
    return slice_box(x, map(cut, low), left)


def pad_end(x: Value, axis: int, count: Dim, fill: Operand = 0) -> Value:
    high: list[Dim] = [0] * x.rank
    high[axis] = count
    return pad(x, fill, [0] * x.rank, high)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else prims.concatenate(*parts, axis=axis % parts[0].rank)


def take_along(x: Value, axis: int, index: Value) -> Value:
    """Gathers from `x` along `axis`, like numpy's `take_along_axis`."""
    places = scalar(0, DType.i64)
    for each, size in enumerate(x.shape):
        coordinate = convert(index, DType.i64) if each == axis % x.rank else iota(index.shape, each)
        places = places * scalar(size, DType.i64) + coordinate
    return prims.gather(flatten(x), places)


def elementwise(name: str, *operands: Operand) -> Value:
    return PRIMITIVES[name](*_aligned(operands))


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    choices = _aligned([if_true, if_false], condition.shape)
    return prims.select(broadcast_to(condition, choices[0].shape), *choices)


def equal(x: Operand, y: Operand) -> Value:
    return elementwise("equal", x, y)


def not_equal(x: Operand, y: Operand) -> Value:
    return elementwise("not_equal", x, y)


def is_nan(x: Value) -> Value:
    return not_equal(x, x)


def sorts_below(x: Value, y: Value) -> Value:
    """`x < y`, with NaN above every number."""
    return (x < y) | (is_nan(y) & ~is_nan(x)) if x.dtype.is_float else x < y


def maximum(x: Operand, y: Operand) -> Value:
    return elementwise("max", x, y)


def minimum(x: Operand, y: Operand) -> Value:
    return elementwise("min", x, y)


def reduce(reduction: prims.Reduction, x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    """Reduces along `axes`, which may be negative. With `keep` they stay, at size 1."""
    chosen = tuple(sorted(axis % x.rank for axis in axes))
    if not chosen:
        return x
    result = reduction(x, axes=chosen)
    kept = (1 if axis in chosen else size for axis, size in enumerate(x.shape))
    return reshape(result, kept) if keep else result


def sum_(x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    return reduce(prims.reduce_sum, x, axes, keep)


def mean(x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    return sum_(x, axes, keep) / scalar(product(x.shape[axis] for axis in axes), x.dtype)


def any_(mask: Value, axes: Iterable[int]) -> Value:
    return reduce(prims.reduce_max, convert(mask, DType.i32), axes) > 0


def map_scalars(body: Graph, *operands: Value) -> list[Value]:
    """Applies a region of scalars to each element of operands of one shape."""
    values = dict(zip(body.inputs, operands, strict=True))
    for node in body.nodes:
        result = PRIMITIVES[node.op.name](
            *map(values.__getitem__, node.operands), **node.attributes
        )
        values[node.result] = broadcast_to(result, operands[0].shape)
    return [values[each] for each in body.outputs]


def attention_scores(
    query: Value, key: Value, bias: Value | None, scale: float, causal: bool
) -> Value:
    """What `prims.attention` takes the softmax of."""
    scores = prims.matmul(query, swap_axes(key)) * scale
    if causal:
        rows, columns = (iota(scores.shape[-2:], axis, DType.i32) for axis in (0, 1))
        scores = where(columns <= rows, scores, scores.dtype.lowest)
    return scores if bias is None else scores + bias


def _as_value(x: Operand, dtype: DType) -> Value:
    fits = dtype.is_complex or (dtype.is_float and not isinstance(x, complex))
    if isinstance(x, float | complex) and not fits:
        raise IRError(f"{x} cannot be an operand beside {dtype} values")
    return x if isinstance(x, Value) else scalar(x, dtype)


def _aligned(operands: Sequence[Operand], at_least: Shape = ()) -> list[Value]:
    values = [each for each in operands if isinstance(each, Value)]
    shape = common_shape(at_least, *(value.shape for value in values))
    return [broadcast_to(_as_value(each, values[0].dtype), shape) for each in operands]
