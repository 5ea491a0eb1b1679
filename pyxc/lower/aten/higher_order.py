"""`scan`, whose step is a graph, as a loop."""

from collections.abc import Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp, Graph, Value
from pyxc.ir.library import control_flow
from pyxc.ir.passes.editing import splice
from pyxc.lower.aten.registry import Out, lowering

SCAN = ForeignOp("higher_order.scan")

Values = Sequence[Value]


@lowering(SCAN)
def scan(out: Out, *, step: Graph, initial: Values, sequences: Values, others: Values) -> Values:
    """`step` maps the carry, a slice of each sequence and the others to a new carry and outputs."""
    carries, results, length = len(initial), len(out.types), sequences[0].shape[0]

    def corner(time: Value, x: Value) -> list[Value]:
        return [time, *[ops.scalar(0, DType.i64)] * (x.rank - 1)]

    def turn(time: Value, *state: Value) -> list[Value]:
        given = state[results:]
        slices = [
            ops.reshape(prims.read_box(x, *corner(time, x), shape=(1, *x.shape[1:])), x.shape[1:])
            for x in given[: len(sequences)]
        ]
        made = splice(step, [*state[:carries], *slices, *given[len(sequences) :]])
        stacks = [
            prims.write_box(stack, ops.unsqueeze(each, 0), *corner(time, stack))
            for stack, each in zip(state[carries:results], made[carries:], strict=True)
        ]
        goes_on = time + 1 < ops.scalar(length, DType.i64)
        return [goes_on, time + 1, *made[:carries], *stacks, *given]

    start = ops.scalar(0, DType.i64)
    state = [start, *initial, *(ops.full(x, 0) for x in out.types[carries:]), *sequences, *others]
    return control_flow.loop(start < ops.scalar(length, DType.i64), turn, state)[1 : 1 + results]
