"""Putting a formula's elements in memory, in the order that is cheapest to write and to read."""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.graph import Value
from pyxc.ir.shape_env import estimate
from pyxc.lower.fusion import formulas
from pyxc.lower.fusion.access import Access, Misaligned, inner_stride
from pyxc.lower.fusion.schedule import Schedule

# A copy in which vectors can be read at once is a small part of this many reads.
_REPEATS_WORTH_ORDERING = 16


class Store:
    """Each method takes formulas, and all but `buffer` return one."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._buffers: dict[Value, Value] = {}

    def buffer(self, formula: Value) -> Value:
        """A buffer with just these elements, in row-major order."""
        if formulas.plain_view(formula) == Access.whole(formula.size):
            assert formula.node is not None
            if formula.node.operands[0].size == formula.size:
                return formula.node.operands[0]
        if formula not in self._buffers:
            self._buffers[formula] = self.schedule.store(formula)
        return self._buffers[formula]

    def contiguous(self, formula: Value) -> Value:
        return formulas.load(self.buffer(formula))

    def computed(self, formula: Value, shape: Sequence[Dim]) -> Value:
        """A plain view. What has to be stored for that keeps the order of its largest operand."""
        if formulas.plain_view(formula):
            return formula
        largest = formulas.largest_read(formula)
        if largest is None or largest.footprint != formula.size:
            return self.contiguous(formula)
        order = formulas.in_memory_order(formula, shape, range(len(shape)))
        try:
            stored = self.contiguous(formulas.transposed(formula, shape, order))
        except Misaligned:
            return self.contiguous(formula)
        return formulas.transposed(stored, [shape[at] for at in order], ops.inverse_order(order))

    def fit_to_repeat(self, formula: Value, shape: Sequence[Dim], repeats: Dim) -> Value:
        """Makes the formula cheap to evaluate many times over."""
        accesses = [Access.of(view) for view in formulas.views_of(formula)]
        if all(access.footprint == 1 for access in accesses):
            return formula
        is_in_order = all(inner_stride(access.runs) in (0, 1) for access in accesses)
        if not is_in_order and estimate(repeats) >= _REPEATS_WORTH_ORDERING:
            return self.contiguous(formula)
        is_light = formulas.work_in(formula) == bool(formula.made_by(prims.convert))
        return formula if is_light else self.computed(formula, shape)

    def aligned(self, formula: Value, move: Callable[[Value], Value]) -> Value:
        """`move(formula)`, from a copy if the formula's strides do not allow it."""
        try:
            return move(formula)
        except Misaligned:
            return move(self.contiguous(formula))

    def split(self, formula: Value, shape: Sequence[Dim]) -> Value:
        """The same elements, with views that have strides for each axis of `shape`."""
        fits = all(Access.of(view).splits_into(shape) for view in formulas.views_of(formula))
        return formula if fits else self.contiguous(formula)

    def reduced(
        self, reduction: prims.Reduction, formula: Value, shape: Sequence[Dim], axes: Sequence[int]
    ) -> Value:
        formula = self.split(formula, shape)
        kept = formulas.in_memory_order(formula, shape, ops.other_axes(len(shape), axes))
        along = formulas.in_memory_order(formula, shape, axes)
        sizes, columns = [shape[axis] for axis in kept], product(shape[axis] for axis in axes)
        result = self.split(
            formulas.transposed(formula, shape, kept + along), [product(sizes), columns]
        )
        if columns != 1:
            rows = prims.reshape(result, shape=(product(sizes), columns))
            result = formulas.load(self.schedule.store(reduction(rows, axes=(1,))))
        elif reduction is prims.reduce_sum:
            # A sum starts from +0, so that it is never -0.
            result = result + 0
        return formulas.transposed(result, sizes, ops.inverse_order(kept))
