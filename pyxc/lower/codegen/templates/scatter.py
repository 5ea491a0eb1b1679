"""The scatter template. It applies the updates in order, so its result is deterministic."""

from pyxc.ir import prims
from pyxc.ir.dims import product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.primitive import PRIMITIVES
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Space
from pyxc.lower.codegen.templates.tasks import Shares, kernel_name, vector_loop


def scatter(b: Builder, node: Node) -> Function:
    """Updates the table in place. Each row belongs to one task, so no two tasks race."""
    table, indices, updates = (
        b.operand(node, 0, Space.INOUT),
        b.operand(node, 1),
        b.operand(node, 2),
    )
    math, lanes = Arithmetic(b), b.machine.map_lanes
    height, width = node.result.shape[0], product(node.result.shape[1:])
    shares = Shares(b, updates.size, limit=width // b.machine.scattered_columns_in_task)
    with b.loop(0, b.size(indices.size)) as number:
        row = math.convert(b.load(indices, number), DType.i64)
        is_below = math.apply(prims.less, row, math.from_index(b.size(height)))
        is_ours = math.apply(prims.and_, math.apply(prims.less_equal, 0, row), is_below)
        if shares.count > 1:
            # Rows are dealt in turn, since the frequent ones, such as common tokens, lie together.
            owner = math.apply(prims.rem, row, shares.count)
            is_owned = math.apply(prims.equal, owner, math.from_index(shares.task))
            is_ours = math.apply(prims.and_, is_ours, is_owned)

        def update(column: Index, lanes: int) -> None:
            new = b.load(updates, number * b.size(width) + column, lanes)
            offset = math.to_index(row) * b.size(width) + column
            if node["accumulate"]:
                combine = PRIMITIVES[node.attributes.get("combine", "add")]
                new = math.apply(combine, b.load(table, offset, lanes), new)
            b.store(table, offset, new)

        with b.when(is_ours):
            vector_loop(b, 0, b.size(width), lanes, update)
    return b.finish(kernel_name("scatter", indices.size, width), shares.count)
