"""`scan`, whose step is a graph, as a loop."""

import math
from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp, Graph, Value
from pyxc.ir.library import control_flow
from pyxc.ir.passes.editing import splice
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import TensorType
from pyxc.lower.aten.registry import Out, lowering

SCAN = ForeignOp("higher_order.scan")
_MIN_BLOCK = 16

Values = Sequence[Value]


@lowering(SCAN)
def scan(out: Out, *, step: Graph, initial: Values, sequences: Values, others: Values) -> Values:
    """`step` maps the carry, a slice of each sequence and the others to a new carry and outputs.

    Each turn of a loop copies the stack that it appends to. So an inner loop fills a short block
    of the outputs, and an outer one stacks the blocks.
    """
    carries, length = len(initial), sequences[0].shape[0]
    block = max(_MIN_BLOCK, 2 * math.isqrt(estimate(length)))
    blocks = ceil_divide(length, block)

    def one_step(at: Value, carry: Values, given: Values) -> Values:
        first, *given = given
        slices = [
            prims.read_box(x, *_corner(first + at, x), shape=(1, *x.shape[1:]))
            for x in given[: len(sequences)]
        ]
        squeezed = [ops.reshape(each, each.shape[1:]) for each in slices]
        return splice(step, [*carry, *squeezed, *given[len(sequences) :]])

    def one_block(at: Value, carry: Values, given: Values) -> Values:
        count = ops.minimum(ops.scalar(length, DType.i64) - at * block, block)
        stacks = [x.with_shape((block, *x.shape[1:])) for x in out.types[carries:]]
        return _stacking_loop(count, one_step, carry, stacks, [at * block, *given])

    stacks = [x.with_shape((blocks, block, *x.shape[1:])) for x in out.types[carries:]]
    count, given = ops.scalar(blocks, DType.i64), [*sequences, *others]
    made = _stacking_loop(count, one_block, initial, stacks, given)
    outputs = (ops.narrow(ops.flatten(each, 0, 2), 0, 0, length) for each in made[carries:])
    return [*made[:carries], *outputs]


def _stacking_loop(
    count: Value,
    step: Callable[[Value, Values, Values], Values],
    carry: Values,
    stacks: Sequence[TensorType],
    given: Values,
) -> Values:
    """The last carry and the stacked outputs of `count` turns of `step(turn, carry, given)`."""
    carries, results = len(carry), len(carry) + len(stacks)

    def turn(at: Value, count: Value, *state: Value) -> list[Value]:
        made = step(at, state[:carries], state[results:])
        written = [
            prims.write_box(stack, ops.unsqueeze(each, 0), *_corner(at, stack))
            for stack, each in zip(state[carries:results], made[carries:], strict=True)
        ]
        return [at + 1 < count, at + 1, count, *made[:carries], *written, *state[results:]]

    start = ops.scalar(0, DType.i64)
    state = [start, count, *carry, *(ops.full(each, 0) for each in stacks), *given]
    return control_flow.loop(start < count, turn, state)[2 : 2 + results]


def _corner(first: Value, x: Value) -> list[Value]:
    return [first, *[ops.scalar(0, DType.i64)] * (x.rank - 1)]
