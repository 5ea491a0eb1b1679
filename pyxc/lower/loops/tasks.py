"""Sharing a kernel's rows and columns among the tasks that IREE hands to its threads."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pyxc.ir.dims import Dim, ceil_divide, divides
from pyxc.ir.shape_env import estimate
from pyxc.lower.loops.code import Code, Index
from pyxc.lower.loops.rows import Rows

# A few microseconds' work. A thread that has to wait any longer for another goes to sleep.
_ELEMENTS_IN_TASK = 8192
# A transposition reads a cache line for each column, and the next rows use the rest of it.
_GATHERED_COLUMNS = 32
# A thread claims this many workgroups at once. Only the first of them works, which keeps it fair.
_WORKGROUPS_IN_TASK = 8


@dataclass(frozen=True)
class Blocks:
    """`extent` things, cut into blocks of `size`."""

    extent: Dim
    size: int

    @property
    def count(self) -> Dim:
        return ceil_divide(self.extent, self.size)

    def take(self, code: Code, task: Index) -> tuple[Index, Index, Index]:
        """The start and end of this task's block, and what is left of its number."""
        if self.count == 1:
            return 0, code.size(self.extent), task
        count = code.size(self.count)
        start = task % count * self.size
        stop = start + self.size
        if not divides(self.size, self.extent):
            stop = code.least(stop, code.size(self.extent))
        return start, stop, task // count


@contextmanager
def as_task(code: Code) -> Iterator[Index]:
    """What the block emits runs once for each task, whose number it gets."""
    workgroup = code.variable("stream.dispatch.workgroup.id[0] : index")
    with code.loop(workgroup % _WORKGROUPS_IN_TASK, 1):
        yield workgroup // _WORKGROUPS_IN_TASK


def workgroups_for(tasks: Dim) -> Dim:
    return 1 if tasks == 1 else tasks * _WORKGROUPS_IN_TASK


def row_tasks(rows: Rows, task: Index) -> Dim:
    """Emits a kernel that has no product, and returns its number of tasks."""
    code = rows.code
    lanes = rows.lanes if rows.is_across else 1
    is_tall = estimate(rows.count) >= _GATHERED_COLUMNS
    most = _GATHERED_COLUMNS if rows.gathers and is_tall else _ELEMENTS_IN_TASK
    # A reduction needs its whole row in one task.
    columns = Blocks(1 if rows.reduces else rows.length, most)
    start, stop, task = (
        (0, code.size(rows.length), task) if rows.reduces else columns.take(code, task)
    )
    width = estimate(rows.length) if rows.reduces else min(estimate(rows.length), most)
    blocks = Blocks(rows.count, max(1, _ELEMENTS_IN_TASK // (width * lanes)) * lanes)
    first, last, _ = blocks.take(code, task)

    def emit(row_lanes: int, row: Index, _: object) -> tuple[()]:
        rows.emit(row, start, stop, row_lanes)
        return ()

    middle = last if divides(lanes, rows.count) else last - last % lanes
    code.fold(first, middle, lanes, (), functools.partial(emit, lanes))
    if middle is not last:
        code.fold(middle, last, 1, (), functools.partial(emit, 1))
    return blocks.count * columns.count
