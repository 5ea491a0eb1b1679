"""The connectionist temporal classification loss, and its gradient.

A path walks through states: a blank, the first label, a blank, the second label, and so on.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library.loops import for_each
from pyxc.ir.types import TensorType, static
from pyxc.lower.aten.indexing import check_all, in_range
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.taps import add_up

Lengths = Sequence[int]


def _column(numbers: Lengths) -> Value:
    return prims.constant(value=DType.i64.cast(np.reshape(numbers, (-1, 1))))


def _log_sum_exp(x: Value, axis: int) -> Value:
    peak = ops.reduce(prims.reduce_max, x, [axis])
    peak = ops.where(ops.equal(peak, -math.inf), 0, peak)
    return prims.log(ops.sum_(prims.exp(x - ops.unsqueeze(peak, axis)), [axis])) + peak


def _shifted(x: Value, by: int, fill: float) -> Value:
    """Moves each sequence's states up by `by` places."""
    return ops.pad(x, fill, [0, by], [0, -by])


def _with_history(
    count: int, step: Callable[[Value, Value], Value], start: Value, backward: bool
) -> list[Value]:
    """A loop's last state, and the state after each step. It may run more than `count` steps.

    A write in a loop copies its whole buffer, so the steps fill short blocks, which fill the rest.
    """
    size, zero = math.isqrt(count - 1) + 1, ops.scalar(0, DType.i64)
    blocks = -(-count // size)

    def zeros(rows: int) -> Value:
        return ops.full(start.type.with_shape((rows, *start.shape)), 0)

    def fill_block(number: Value, state: Value, history: Value) -> list[Value]:
        def fill_row(row: Value, state: Value, block: Value) -> list[Value]:
            state = step(number * size + row, state)
            return [state, prims.write_box(block, ops.unsqueeze(state, 0), row, zero, zero)]

        state, block = for_each(size, fill_row, state, zeros(size), backward=backward)
        return [state, prims.write_box(history, block, number * size, zero, zero)]

    state, history = for_each(blocks, fill_block, start, zeros(blocks * size), backward=backward)
    return [state, ops.narrow(history, 0, 0, count)]


class _Lattice:
    """Every path through every sequence. Tensors are `[time, batch, states]`, or one time's."""

    def __init__(
        self, log_probs: Value, targets: Value, times: Lengths, lengths: Lengths, blank: int
    ) -> None:
        if log_probs.type.is_empty:
            raise Unsupported("it has no sequences")
        steps, batch, classes = map(static, log_probs.shape)
        self.times, self.last = _column(times), 2 * _column(lengths)
        self.states = ops.iota([batch, 2 * max(lengths) + 1], 1)
        self.is_state = self.states <= self.last
        rows = lengths if targets.rank == 1 else [static(targets.shape[1])] * batch
        starts = _column(np.cumsum([0, *rows[:-1]]).tolist())
        listed = ops.pad_end(ops.flatten(cast(targets, DType.i64)), 0, 1)
        is_label = ops.equal(self.states & 1, 1) & self.is_state
        self.labels = ops.where(is_label, prims.gather(listed, starts + (self.states >> 1)), blank)
        # The CPU kernel reads outside its input instead.
        check_all(in_range(self.labels, classes), "RuntimeError", "ctc_loss: a target is no class")
        planes = ops.reshape(ops.iota([steps * batch], 0), (steps, batch, 1))
        self.places = planes * classes + self.labels
        emissions = prims.gather(ops.flatten(log_probs), self.places)
        self.emissions = ops.where(self.is_state, emissions, -math.inf)
        self.is_live = (ops.iota([steps, 1, 1], 0) < self.times) & self.is_state

    def walk(self, backward: bool) -> list[Value]:
        """The log-probability of all paths to each state: at the end, and at every time."""
        way = -1 if backward else 1
        may_skip = ops.not_equal(self.labels, _shifted(self.labels, 2 * way, -1))

        def step(time: Value, paths: Value) -> Value:
            skipping = ops.where(may_skip, _shifted(paths, 2 * way, -math.inf), -math.inf)
            sources = [paths, _shifted(paths, way, -math.inf), skipping]
            arriving = _log_sum_exp(ops.concatenate([ops.unsqueeze(s, 0) for s in sources], 0), 0)
            return ops.where(
                time < self.times, arriving + prims.gather(self.emissions, time), paths
            )

        never = ops.full(TensorType(self.emissions.dtype, self.states.shape), -math.inf)
        start = ops.where(ops.equal(self.states, self.last if backward else 0), 0, never)
        return _with_history(static(self.emissions.shape[0]), step, start, backward)


@lowering(aten._ctc_loss.default)
def ctc_loss(
    out: Out,
    log_probs: Value,
    targets: Value,
    times: Lengths,
    lengths: Lengths,
    blank: int,
    zero_infinity: bool,
) -> list[Value]:
    lattice = _Lattice(log_probs, targets, times, lengths, blank)
    paths, history = lattice.walk(backward=False)
    endings = ops.where(lattice.states >= lattice.last - 1, paths, -math.inf)
    return [-_log_sum_exp(endings, 1), ops.swap_axes(history, 0, 1)]


@lowering(aten._ctc_loss_backward.default)
def ctc_loss_backward(
    out: Out,
    grad: Value,
    log_probs: Value,
    targets: Value,
    times: Lengths,
    lengths: Lengths,
    loss: Value,
    history: Value,
    blank: int,
    zero_infinity: bool,
) -> Value:
    lattice, loss = _Lattice(log_probs, targets, times, lengths, blank), ops.unsqueeze(loss, 1)
    through = ops.swap_axes(history, 0, 1) + lattice.walk(backward=True)[1] - lattice.emissions
    places = ops.where(lattice.is_live, lattice.places, -1)
    shares = ops.reshape(add_up(prims.exp(through + loss), 0, places, log_probs.size), out.shape)
    is_impossible = ops.equal(loss, math.inf)
    shares = ops.where(is_impossible | ops.equal(log_probs, -math.inf), math.nan, shares)
    counts = ops.iota([out.shape[0], 1, 1], 0) < lattice.times
    counts = counts & ~is_impossible if zero_infinity else counts
    return ops.where(counts, (prims.exp(log_probs) - shares) * ops.unsqueeze(grad, 1), 0)
