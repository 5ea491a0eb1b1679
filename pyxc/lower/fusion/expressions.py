"""Fused expressions: values that are computed where they are used, and never materialized.

An expression is a flat IR value, built by elementwise primitives from views and constants. A layout
op on it changes only the strides of its views.
"""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.shape_env import estimate
from pyxc.lower.fusion.access import Access, Run, inner_stride, only_stride

_MIN_VECTOR_AXIS = 8


def load(source: Value, access: Access | None = None, shift: Value | None = None) -> Value:
    offset, runs = access or Access.whole(source.size)
    sizes, strides = tuple(run.size for run in runs), tuple(run.stride for run in runs)
    operands = [source] if shift is None else [source, shift]
    return prims.view(*operands, offset=offset, sizes=sizes, strides=strides)


def coordinate(shape: Sequence[Dim], axis: int) -> Value:
    """Each element's index along `axis`."""
    counter = prims.iota(size=shape[axis], dtype=DType.i64)
    return load(counter, Access.whole(shape[axis]).broadcast(shape, [axis]))


def nodes_of(expression: Value) -> list[Node]:
    """The expression's nodes in topological order, without the buffers that its views read."""
    ordered: dict[Node, None] = {}
    stack = [expression.node]
    while stack:
        node = stack[-1]
        assert node is not None
        for operand in node.operands[node.op is prims.view :]:
            if operand.node not in ordered:
                stack.append(operand.node)
                break
        else:
            ordered[node] = None
            stack.pop()
    return list(ordered)


def views_of(expression: Value) -> list[Node]:
    return [node for node in nodes_of(expression) if node.op is prims.view]


def is_read(node: Node) -> bool:
    """Whether the node loads from memory. A view of an iota does not."""
    return node.op is prims.view and not node.operands[0].made_by(prims.iota)


def is_work(node: Node) -> bool:
    return node.op.is_elementwise


def reads_of(expression: Value) -> list[Node]:
    return list(filter(is_read, nodes_of(expression)))


def work_in(expression: Value) -> int:
    return sum(map(is_work, nodes_of(expression)))


def plain_view(expression: Value) -> Access | None:
    """The access pattern, if the expression is just a strided load."""
    view = expression.made_by(prims.view)
    if view and len(view.operands) == 1 and is_read(view):
        return Access.of(view)
    return None


def _rebuilt(expression: Value, size: Dim, reload: Callable[[Node, Value | None], Value]) -> Value:
    new: dict[Value, Value] = {}
    for node in nodes_of(expression):
        assert isinstance(node.op, Primitive)
        if node.op is prims.view:
            result = reload(node, new[node.operands[1]] if node.operands[1:] else None)
        elif node.op is prims.broadcast:
            result = ops.broadcast(new[node.operands[0]], [size], [])
        elif node.op.is_elementwise and node.result.rank:
            result = node.op(*(new[each] for each in node.operands), **node.attributes)
            assert result.node is not None
            result.node.location = node.location
        else:
            result = node.result
        new[node.result] = result
    return new[expression]


def rearranged(expression: Value, size: Dim, layout: Callable[[Access], Access]) -> Value:
    """Applies `layout` to every view, giving `size` elements. It may raise `Misaligned`."""

    def reload(view: Node, shift: Value | None) -> Value:
        return load(view.operands[0], layout(Access.of(view)), shift)

    return _rebuilt(expression, size, reload)


def transposed(expression: Value, shape: Sequence[Dim], order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return expression
    return rearranged(expression, expression.size, lambda access: access.transposed(shape, order))


def broadcast(expression: Value, shape: Sequence[Dim], axes: Sequence[int]) -> Value:
    return rearranged(expression, product(shape), lambda access: access.broadcast(shape, axes))


def indexed(expression: Value, shape: Sequence[Dim], axis: int, count: Dim, index: Value) -> Value:
    """Gathers along `axis`, whose length becomes `count`. `index` has an entry per result element.

    An index out of range is clamped. It may raise `Misaligned`.
    """
    index = ops.minimum(ops.maximum(index, 0), ops.scalar(shape[axis] - 1, DType.i64))

    def reload(view: Node, shift: Value | None) -> Value:
        access = Access.of(view)
        axes = access.split(shape)
        stride, axes[axis] = only_stride(axes[axis]), (Run(count, 0),)
        if stride != 0:
            step = index * ops.scalar(stride, DType.i64)
            shift = step if shift is None else shift + step
        return load(view.operands[0], Access.joined(access.offset, axes), shift)

    return _rebuilt(expression, index.size, reload)


def largest_read(expression: Value) -> Access | None:
    accesses = map(Access.of, reads_of(expression))
    return max(accesses, key=lambda access: estimate(access.footprint), default=None)


def in_memory_order(expression: Value, shape: Sequence[Dim], axes: Sequence[int]) -> list[int]:
    """Sorts the axes so that loops over them read the largest operand in memory order."""
    access = largest_read(expression)
    if access is None or not access.splits_into(shape):
        return list(axes)
    strides = [abs(estimate(inner_stride(runs))) for runs in access.split(shape)]
    if any(view.operands[1:] for view in views_of(expression)):
        return with_vector_axis_last(access, shape, axes)
    return sorted(axes, key=lambda axis: -strides[axis])


def with_vector_axis_last(access: Access, shape: Sequence[Dim], axes: Sequence[int]) -> list[int]:
    """An order for a read that repeats or gathers, whose strides do not rank all the axes.

    It keeps a resized image channels-last.
    """
    if not access.splits_into(shape) or sum(run.stride != 0 for run in access.runs) < 2:
        return list(axes)
    runs = access.split(shape)
    is_long = [estimate(size) >= _MIN_VECTOR_AXIS for size in shape]
    return sorted(axes, key=lambda axis: is_long[axis] and inner_stride(runs[axis]) == 1)


def half_source(x: Value) -> Value | None:
    """The value in `f16` or `bf16` that this one widens to `f32`, if it does."""
    node = x.made_by(prims.convert)
    return (
        node.operands[0]
        if node and x.dtype is DType.f32 and node.operands[0].dtype.is_half
        else None
    )
