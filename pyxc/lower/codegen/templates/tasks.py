"""Partitions a kernel's iteration space into the tasks that IREE hands to its threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyxc.ir.dims import Dim, ceil_divide, divides
from pyxc.ir.shape_env import estimate
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register


def kernel_name(kind: str, *sizes: Dim) -> str:
    return f"{kind}_{'x'.join(str(size) if isinstance(size, int) else 'N' for size in sizes)}"


def likely(size: Dim) -> int:
    """An estimate that is safe to divide by."""
    return max(1, estimate(size))


@dataclass(frozen=True)
class Blocks:
    """A range of `extent` iterations, tiled into blocks of `size`."""

    extent: Dim
    size: int

    @property
    def count(self) -> Dim:
        return ceil_divide(self.extent, self.size)

    def take(self, b: Builder, task: Index) -> tuple[Index, Index, Index]:
        """The start and end of this task's block, and the part of its number for outer ranges."""
        if self.count == 1:
            return 0, b.size(self.extent), task
        count = b.size(self.count)
        start = task % count * self.size
        stop = start + self.size
        if not divides(self.size, self.extent):
            stop = b.minimum(stop, b.size(self.extent))
        return start, stop, task // count


class Shares:
    """A fixed number of tasks, each of which takes an equal share of a range."""

    def __init__(self, b: Builder, elements: Dim, limit: Dim | None = None) -> None:
        """`elements` measures the work of all the tasks, and `limit` caps their number."""
        machine, self._b = b.machine, b
        wanted = min(machine.min_tasks, estimate(elements) // machine.elements_in_task)
        self.count = max(1, wanted if limit is None else min(wanted, estimate(limit)))
        self.task = b.index("task_id") if self.count > 1 else 0

    def finish(self, name: str) -> Function:
        return self._b.finish(name, self.count)

    def of(self, extent: Dim) -> tuple[Index, Index]:
        size = self._b.size(extent)
        return size * self.task // self.count, size * (self.task + 1) // self.count

    def cover(
        self, rows: Dim, columns: Dim, lanes: int, body: Callable[[Index, Index, int], None]
    ) -> None:
        """Builds `body(row, column, lanes)` over this task's part of a matrix."""
        b = self._b
        by_rows = columns == 1 or estimate(rows) >= self.count
        start, stop = (0, b.size(columns)) if by_rows else self.of(columns)
        with b.loop(*(self.of(rows) if by_rows else (0, b.size(rows)))) as row:
            vector_loop(b, start, stop, lanes, lambda column, width: body(row, column, width))


def vector_loop(
    b: Builder, start: Index, stop: Index, lanes: int, body: Callable[[Index, int], None]
) -> None:
    """Builds `body(position, lanes)` for the whole vectors of a range, and for the remainder."""
    middle = stop - (stop - start) % lanes
    for first, last, width in (start, middle, lanes), (middle, stop, 1):

        def step(position: Index, _: object, width: int = width) -> Sequence[Register]:
            body(position, width)
            return ()

        if first is not last:
            b.fold(first, last, width, (), step)
