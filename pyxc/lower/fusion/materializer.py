"""Materializes expressions, in the memory order that is cheapest to write and to read."""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, ceil_divide, divides, product
from pyxc.ir.graph import Value
from pyxc.ir.shape_env import estimate
from pyxc.lower.fusion import expressions, selections
from pyxc.lower.fusion.access import Access, Misaligned, inner_stride
from pyxc.lower.fusion.groups import reads_across_rows
from pyxc.lower.fusion.schedule import Schedule
from pyxc.lower.fusion.splitting import parts_for

# With this many reads of each element, a contiguous copy that allows vector loads pays for itself.
_REPEATS_WORTH_ORDERING = 16


class Materializer:
    """Each method takes fused expressions, and all but `buffer` return one."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._buffers: dict[Value, Value] = {}

    def buffer(self, expression: Value) -> Value:
        """A buffer that holds exactly the expression's elements, in row-major order."""
        if expressions.plain_view(expression) == Access.whole(expression.size):
            assert expression.node is not None
            if expression.node.operands[0].size == expression.size:
                return expression.node.operands[0]
        if expression not in self._buffers:
            self._buffers[expression] = self.schedule.materialize(expression)
        return self._buffers[expression]

    def contiguous(self, expression: Value) -> Value:
        return expressions.load(self.buffer(expression))

    def computed(self, expression: Value, shape: Sequence[Dim]) -> Value:
        """A strided load of the values, materialized if need be in the largest operand's order."""
        if expressions.plain_view(expression):
            return expression
        largest = expressions.largest_read(expression)
        if largest is None:
            return self.contiguous(expression)
        if largest.footprint == expression.size:
            order = expressions.in_memory_order(expression, shape, range(len(shape)))
        else:
            order = expressions.with_vector_axis_last(largest, shape, range(len(shape)))
        try:
            materialized = self.contiguous(expressions.transposed(expression, shape, order))
        except Misaligned:
            return self.contiguous(expression)
        return expressions.transposed(
            materialized, [shape[at] for at in order], ops.inverse_order(order)
        )

    def strided(self, expression: Value, shape: Sequence[Dim]) -> Value:
        """Like `computed`, but what a broadcast repeats is stored only once."""
        expression = self.split(expression, shape)
        if expressions.plain_view(expression):
            return expression
        splits = [Access.of(view).split(shape) for view in expressions.views_of(expression)]
        axes = [at for at in range(len(shape)) if any(r.stride for s in splits for r in s[at])]
        kept = [shape[at] for at in axes]

        def squeezed(access: Access) -> Access:
            return Access.joined(access.offset, map(access.split(shape).__getitem__, axes))

        small = self.computed(expressions.rearranged(expression, product(kept), squeezed), kept)
        return expressions.broadcast(self.split(small, kept), shape, axes)

    def factor(
        self,
        expression: Value,
        shape: Sequence[Dim],
        store: Callable[[Value, Sequence[Dim]], Value],
    ) -> Value:
        """Stores a factor of a product. A GPU widens one in half precision as it reads it."""
        if self.schedule.machine.gpu:
            return self.narrow(expression, shape, store)
        return self.split(store(expression, shape), shape)

    def narrow(
        self,
        expression: Value,
        shape: Sequence[Dim],
        store: Callable[[Value, Sequence[Dim]], Value],
    ) -> Value:
        """Stores the expression, in half precision if it is widened from that."""
        narrow = expressions.half_source(expression)
        stored = self.split(store(expression if narrow is None else narrow, shape), shape)
        return ops.convert(stored, expression.dtype)

    def cheap_to_broadcast(self, expression: Value, shape: Sequence[Dim], repeats: Dim) -> Value:
        """Makes the expression cheap to evaluate `repeats` times, by materializing it if needed."""
        accesses = [Access.of(view) for view in expressions.views_of(expression)]
        if all(access.footprint == 1 for access in accesses):
            return expression
        is_in_order = all(inner_stride(access.runs) in (0, 1) for access in accesses)
        if not is_in_order and estimate(repeats) >= _REPEATS_WORTH_ORDERING:
            return self.contiguous(expression)
        is_light = expressions.work_in(expression) == bool(expression.made_by(prims.convert))
        return expression if is_light else self.computed(expression, shape)

    def aligned(self, expression: Value, layout: Callable[[Value], Value]) -> Value:
        """Applies `layout`, materializing the expression first if its strides do not allow that."""
        try:
            return layout(expression)
        except Misaligned:
            return layout(self.contiguous(expression))

    def split(self, expression: Value, shape: Sequence[Dim]) -> Value:
        """The same elements, with views that have strides for each axis of `shape`."""
        fits = all(Access.of(view).splits_into(shape) for view in expressions.views_of(expression))
        return expression if fits else self.contiguous(expression)

    def reduced(
        self,
        reduction: prims.Reduction,
        expression: Value,
        shape: Sequence[Dim],
        axes: Sequence[int],
        may_split: bool = True,
    ) -> Value:
        expression = self.split(expression, shape)
        kept = expressions.in_memory_order(expression, shape, ops.other_axes(len(shape), axes))
        along = expressions.in_memory_order(expression, shape, axes)
        sizes, columns = [shape[axis] for axis in kept], product(shape[axis] for axis in axes)
        result = self.split(
            expressions.transposed(expression, shape, kept + along), [product(sizes), columns]
        )
        if columns != 1 and (parts := self._parts(result, product(sizes), columns, may_split)) > 1:
            result = self._reduced_in_parts(reduction, result, product(sizes), columns, parts)
        elif columns != 1:
            rows = prims.reshape(result, shape=(product(sizes), columns))
            result = expressions.load(self.schedule.materialize(reduction(rows, axes=(1,))))
        elif reduction is prims.reduce_sum:
            # A sum starts from +0, so that it is never -0.
            result = result + 0
        return expressions.transposed(result, sizes, ops.inverse_order(kept))

    def _parts(self, expression: Value, rows: Dim, columns: Dim, may_split: bool) -> int:
        machine = self.schedule.machine
        if not (may_split and machine.gpu):
            return 1
        return parts_for(
            machine, rows, columns, reads_across_rows(machine, expression, rows, columns)
        )

    def _reduced_in_parts(
        self, reduction: prims.Reduction, expression: Value, rows: Dim, columns: Dim, parts: int
    ) -> Value:
        """It takes a number of parts that needs no padding, if one is near."""
        accesses = [Access.of(view) for view in expressions.views_of(expression)]

        def is_even(count: int) -> bool:
            shape = [rows, count, columns // count]
            return divides(count, columns) and all(each.splits_into(shape) for each in accesses)

        nearby = sorted(range(max(2, parts // 4), 2 * parts), key=lambda each: abs(each - parts))
        even = next(filter(is_even, nearby), None)
        if even is None and (inner := _inner_run(accesses, rows, columns)):
            # Padding would store every element of such an expression, which may be a broadcast.
            partial = self.reduced(reduction, expression, [rows, columns // inner, inner], [2])
            return self.reduced(reduction, partial, [rows, columns // inner], [1])
        shape = [rows, even or parts, ceil_divide(columns, even or parts)]
        if even is None:
            identity = ops.full(
                expression.type.with_shape([1]), reduction.identity(expression.dtype)
            )
            spare = parts * shape[2] - columns
            expression = selections.padded(self, expression, identity, [rows, columns], 1, 0, spare)
        partial = self.reduced(reduction, expression, shape, [2], may_split=False)
        return self.reduced(reduction, partial, shape[:2], [1], may_split=False)


def _inner_run(accesses: Sequence[Access], rows: Dim, columns: Dim) -> Dim | None:
    """The longest end of a row at which every view starts a new run, if there is one."""
    along = [each.split([rows, columns])[1] for each in accesses]
    ends = (product(run.size for run in runs[at:]) for runs in along for at in range(1, len(runs)))
    fitting = (
        inner
        for inner in ends
        if all(each.splits_into([rows, columns // inner, inner]) for each in accesses)
    )
    return max(fitting, key=estimate, default=None)
