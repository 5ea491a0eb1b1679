"""The template of a fused `kernel`: a map, a row reduction, or a hero with its epilogue."""

import functools

from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.graph import Node
from pyxc.ir.shape_env import estimate
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.templates.depthwise import depthwise_tasks
from pyxc.lower.codegen.templates.matmul import matmul_tasks
from pyxc.lower.codegen.templates.packed import packed_matmul_tasks
from pyxc.lower.codegen.templates.rows import Rows
from pyxc.lower.codegen.templates.tasks import Blocks, kernel_name, likely


def kernel(b: Builder, node: Node) -> Function:
    rows, task = Rows(b, node), b.index("task_id")
    hero = next((each for each in node["body"].nodes if each.op in prims.HEROES), None)
    if hero is None:
        name = kernel_name("reduce" if rows.reduces else "map", rows.count, rows.length)
        return b.finish(name, _row_tasks(rows, task))
    if hero.op is prims.depthwise_convolution:
        name = kernel_name("depthwise", rows.count, *hero.operands[1].shape)
        return b.finish(name, depthwise_tasks(rows, hero, task))
    if hero.op is prims.packed_matmul:
        kind = f"matmul_{hero.operands[0].dtype}_{hero['format']}"
        name = kernel_name(kind, *hero.operands[0].shape, rows.length)
        return b.finish(name, packed_matmul_tasks(rows, hero, task))
    name = kernel_name("matmul", rows.count, hero.operands[0].shape[-1], rows.length)
    return b.finish(name, matmul_tasks(rows, hero, task))


def _row_tasks(rows: Rows, task: Index) -> Dim:
    """Builds a kernel that has no hero, and returns its number of tasks."""
    b, machine = rows.builder, rows.builder.machine
    lanes = rows.lanes if rows.is_across else 1
    transposes = rows.gathers and estimate(rows.count) >= machine.gathered_columns_in_task
    max_columns = machine.gathered_columns_in_task if transposes else machine.elements_in_task
    # A reduction needs its whole row in one task.
    columns = Blocks(1 if rows.reduces else rows.length, max_columns)
    start, stop, task = (0, b.size(rows.length), task) if rows.reduces else columns.take(b, task)
    width = likely(rows.length) if rows.reduces else min(likely(rows.length), max_columns)
    blocks = Blocks(rows.count, max(1, machine.elements_in_task // (width * lanes)) * lanes)
    first, last, _ = blocks.take(b, task)

    def emit(row_lanes: int, row: Index, _: object) -> tuple[()]:
        rows.emit(row, start, stop, row_lanes)
        return ()

    middle = last if divides(lanes, rows.count) else last - last % lanes
    b.fold(first, middle, lanes, (), functools.partial(emit, lanes))
    if middle is not last:
        b.fold(middle, last, 1, (), functools.partial(emit, 1))
    return blocks.count * columns.count
