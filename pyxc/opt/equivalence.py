"""`--check`: evaluates a graph on random inputs, to see whether a pass changes its result."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pyxc.errors import PyxcError
from pyxc.ir import prims
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph, Node
from pyxc.ir.passes.checks import checks_in, report_checks
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.opt.random_inputs import TRIALS, draw_inputs, nudged

MAX_ITERATIONS = 1000

_ATTEMPTS = 8
_NUDGES = 16


class _Outcome(NamedTuple):
    outputs: Sequence[Array] = ()
    failure: str | None = None


class _Case(NamedTuple):
    """`nearby` gives the outcomes for inputs that differ from these in their last bits."""

    inputs: list[Array]
    outcome: _Outcome
    nearby: Callable[[], list[_Outcome]]

    def nearby_outputs(self, position: int) -> list[Array]:
        return [each.outputs[position] for each in self.nearby() if not each.failure]


_ENDLESS = f"a loop runs more than {MAX_ITERATIONS} times"


def _as_taken(array: Array, type_: TensorType) -> Array:
    """Converts inputs to a graph's types: after legalization, complex numbers are float pairs."""
    if array.dtype.kind == "c" and not type_.dtype.is_complex:
        return np.stack([array.real, array.imag], -1)
    return array


class ResultChecker:
    """Holds a graph's results on some inputs. ATen nodes are evaluated through their lowerings."""

    def __init__(self, graph: Graph, seed: int) -> None:
        self._output_count = len(graph.outputs)
        self._messages: list[str] = []
        self._cases: list[_Case] = []
        random, runnable = np.random.default_rng(seed), self._runnable(graph)
        obstacle, messages = _ENDLESS, self._messages

        def nearby(inputs: list[Array]) -> list[_Outcome]:
            sets = ([nudged(each, random) for each in inputs] for _ in range(_NUDGES))
            return [self._run(runnable, each, messages) for each in sets]

        for trial in TRIALS:
            # A failed check hides the outputs, so the trial is repeated with smaller integers.
            for attempt in range(_ATTEMPTS):
                try:
                    inputs = draw_inputs(runnable, trial, attempt / (_ATTEMPTS - 1), random)
                    outcome = self._run(runnable, inputs, messages)
                except (ValueError, ArithmeticError) as error:
                    # The graph may need sizes that its types do not state, such as a minimum.
                    obstacle = str(error)
                    continue
                if outcome.failure != _ENDLESS and not (attempt and outcome.failure):
                    lazily = functools.cache(functools.partial(nearby, inputs))
                    self._cases.append(_Case(inputs, outcome, lazily))
                if not outcome.failure:
                    break
        if all(case.outcome.failure for case in self._cases):
            obstacle = next((str(case.outcome.failure) for case in self._cases), obstacle)
            raise PyxcError(f"--check found no random input that the graph runs on: {obstacle}")

    def change_in(self, graph: Graph) -> str | None:
        """The first difference from the results of the original graph, in words."""
        runnable = self._runnable(graph)
        for case in self._cases:
            try:
                inputs = list(map(_as_taken, case.inputs, runnable.input_types))
                before, after = case.outcome, self._run(runnable, inputs, self._messages)
            except (PyxcError, ValueError, ArithmeticError) as error:
                return f"it can no longer be evaluated: {error}"
            if before.failure != after.failure:
                return f"it gave {before.failure or 'values'}, and now {after.failure or 'values'}"
            if len(before.outputs) != len(after.outputs):
                return f"it had {len(before.outputs)} outputs, and now {len(after.outputs)}"
            for position, (old, new) in enumerate(zip(before.outputs, after.outputs, strict=True)):
                nearby = functools.partial(case.nearby_outputs, position)
                if old.dtype.kind == "c" and new.shape == (*old.shape, 2):
                    new = np.ascontiguousarray(new).view(old.dtype)[..., 0]
                if difference := _difference(old, new, nearby):
                    return f"output {position}{difference}"
        return None

    def _runnable(self, graph: Graph) -> Graph:
        lowered = pipeline.lower_aten(graph)
        # After a pass has turned the checks into an output, that output indexes the last checks
        # seen.
        if checks := checks_in(lowered):
            self._messages = [f"{check['error']}: {check['message']}" for check in checks]
        return rewrite(report_checks(lowered), _bound_loop)

    def _run(self, runnable: Graph, inputs: list[Array], messages: list[str]) -> _Outcome:
        try:
            outputs = evaluate(runnable, inputs)
        except _LoopTooLong:
            return _Outcome(failure=_ENDLESS)
        reports_checks = messages and len(outputs) == self._output_count + 1
        failed = int(outputs.pop()) if reports_checks else -1
        return _Outcome(outputs) if failed < 0 else _Outcome(failure=messages[failed])


class _LoopTooLong(Exception):
    pass


def _run_bounded_loop(
    *state: Array, condition: Callable[..., list[Array]], body: Callable[..., list[Array]]
) -> Sequence[Array]:
    for _ in range(MAX_ITERATIONS + 1):
        if not condition(*state)[0]:
            return state
        state = tuple(body(*state))
    raise _LoopTooLong


_bounded_while = copy.copy(prims.while_)
_bounded_while.evaluate = _run_bounded_loop


@on(prims.while_)
def _bound_loop(node: Node) -> Replacement:
    """Limits a loop's iterations, since on random inputs it may never end."""
    return _bounded_while.apply(*node.operands, **node.attributes)


def _difference(before: Array, after: Array, nearby: Callable[[], list[Array]]) -> str | None:
    """`nearby` gives what `before` becomes when the inputs' last bits change."""
    if (before.dtype, before.shape) != (after.dtype, after.shape):
        was, now = (f"{DType.of(each)}{list(each.shape)}" for each in (before, after))
        return f" was {was}, and is now {now}"
    agree = before == after if before.dtype.kind in "biu" else _floats_agree(before, after)
    if np.all(agree) or np.all(agree := agree | _is_noise(before, after, nearby())):
        return None
    index = tuple(map(int, np.argwhere(~np.asarray(agree))[0]))
    where = f" at {list(index)}" if index else ""
    return f"{where} was {before[index]!s}, and is now {after[index]!s}"


def _is_noise(before: Array, after: Array, nearby: list[Array]) -> Array:
    """Detects rounding error that the graph amplifies, as Adam does for a near-zero gradient."""
    old, is_noise = before.astype(np.complex128), np.zeros(before.shape, np.bool_)
    with np.errstate(all="ignore"):
        change = np.abs(after.astype(np.complex128) - old)
        for other in nearby:
            spread = np.abs(other.astype(np.complex128) - old)
            is_noise |= (spread > 0) & (change <= 4 * spread)
    return is_noise


def _floats_agree(before: Array, after: Array) -> Array:
    """Equal but for rounding, since a pass may reorder a sum. NaN, infinity and -0.0 must match."""
    if before.dtype.kind == "c":
        return _floats_agree(before.real, after.real) & _floats_agree(before.imag, after.imag)
    steps = 4 if before.itemsize < 4 else 256
    tolerance = steps * float(np.spacing(np.ones((), before.dtype)))
    with np.errstate(all="ignore"):
        old, new = before.astype(np.float64), after.astype(np.float64)
        # A sum that cancels is only as exact as its terms, whose size its neighbours suggest.
        finite = np.abs(old[np.isfinite(old)])
        typical = float(np.median(finite)) if finite.size else 0.0
        close = np.isclose(new, old, tolerance, tolerance * typical, equal_nan=True)
    flips_zero = (old == 0) & (new == 0) & (np.signbit(old) != np.signbit(new))
    return np.asarray(close & ~flips_zero)
