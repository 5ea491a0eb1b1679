"""`--check`: evaluates a graph on random inputs, to see whether a pass changes its result."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pyxc import pipeline
from pyxc.errors import PyxcError
from pyxc.ir import prims
from pyxc.ir.dims import symbols_in
from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph, Node
from pyxc.ir.passes.checks import checks_in, report_checks
from pyxc.ir.rewrite import Replacement, on, rewrite

MAX_ELEMENTS = 2**27
MAX_ITERATIONS = 1000

_ATTEMPTS = 8
_SPECIAL_FLOATS = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]


class _Trial(NamedTuple):
    """How one set of inputs is drawn."""

    symbol_sizes: range
    integers: range
    is_positive: bool = False
    has_special_values: bool = False


# The tame ones get past index checks and logarithms; the others look for edges.
_TRIALS = (
    _Trial(range(8, 17), range(2), is_positive=True),
    _Trial(range(2, 8), range(1, 4)),
    _Trial(range(1, 4), range(-8, 9)),
    *[_Trial(range(2, 8), range(-8, 9), has_special_values=True)] * 3,
)


class _Outcome(NamedTuple):
    outputs: Sequence[Array] = ()
    failure: str | None = None


_ENDLESS = f"a loop runs more than {MAX_ITERATIONS} times"


class ResultChecker:
    """Holds a graph's results on some inputs. ATen nodes are evaluated through their lowerings."""

    def __init__(self, graph: Graph, seed: int) -> None:
        self._output_count = len(graph.outputs)
        self._messages: list[str] = []
        self._cases: list[tuple[list[Array], _Outcome]] = []
        random, runnable = np.random.default_rng(seed), self._runnable(graph)
        obstacle = _ENDLESS
        for trial in _TRIALS:
            # A failed check hides the outputs, so the trial is repeated with tamer integers.
            for attempt in range(_ATTEMPTS):
                try:
                    inputs = _draw_inputs(runnable, trial, attempt / (_ATTEMPTS - 1), random)
                    outcome = self._run(runnable, inputs)
                except (ValueError, ArithmeticError) as error:
                    # The graph may need sizes that its types do not state, such as a minimum.
                    obstacle = str(error)
                    continue
                if outcome.failure != _ENDLESS and not (attempt and outcome.failure):
                    self._cases.append((inputs, outcome))
                if not outcome.failure:
                    break
        if all(outcome.failure for _, outcome in self._cases):
            obstacle = next((str(outcome.failure) for _, outcome in self._cases), obstacle)
            raise PyxcError(f"--check found no random input that the graph runs on: {obstacle}")

    def change_in(self, graph: Graph) -> str | None:
        """The first difference from the results of the original graph, in words."""
        runnable = self._runnable(graph)
        for inputs, before in self._cases:
            try:
                after = self._run(runnable, inputs)
            except (PyxcError, ValueError, ArithmeticError) as error:
                return f"it can no longer be evaluated: {error}"
            if before.failure != after.failure:
                return f"it gave {before.failure or 'values'}, and now {after.failure or 'values'}"
            if len(before.outputs) != len(after.outputs):
                return f"it had {len(before.outputs)} outputs, and now {len(after.outputs)}"
            for position, pair in enumerate(zip(before.outputs, after.outputs, strict=True)):
                if difference := _difference(*pair):
                    return f"output {position}{difference}"
        return None

    def _runnable(self, graph: Graph) -> Graph:
        lowered = pipeline.lower_aten(graph)
        # Once a pass has turned the checks into an output, it counts those that were seen last.
        if checks := checks_in(lowered):
            self._messages = [f"{check['error']}: {check['message']}" for check in checks]
        return rewrite(report_checks(lowered), _bound_loop)

    def _run(self, runnable: Graph, inputs: list[Array]) -> _Outcome:
        try:
            outputs = evaluate(runnable, inputs)
        except _LoopTooLong:
            return _Outcome(failure=_ENDLESS)
        reports_checks = self._messages and len(outputs) == self._output_count + 1
        failed = int(outputs.pop()) if reports_checks else -1
        return _Outcome(outputs) if failed < 0 else _Outcome(failure=self._messages[failed])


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
    """On random inputs, a loop may never end."""
    return _bounded_while.apply(*node.operands, **node.attributes)


def _draw_inputs(
    graph: Graph, trial: _Trial, tameness: float, random: np.random.Generator
) -> list[Array]:
    """`tameness` is the chance that an integer input holds only 0 and 1, whatever the trial."""
    names = {name for type_ in graph.input_types for dim in type_.shape for name in symbols_in(dim)}
    sizes = {name: int(random.choice(trial.symbol_sizes)) for name in sorted(names)}
    for value in [*graph.inputs, *(result for node in graph.walk() for result in node.results)]:
        if math.prod(value.type.resolved_shape(sizes)) > MAX_ELEMENTS:
            raise ValueError(f"{value.type} has more than {MAX_ELEMENTS:,} elements")
    inputs = []
    for type_ in graph.input_types:
        is_tame = type_.dtype.kind is Kind.INTEGER and random.random() < tameness
        shape = type_.resolved_shape(sizes)
        inputs.append(_draw(type_.dtype, shape, _TRIALS[0] if is_tame else trial, random))
    return inputs


def _draw(
    dtype: DType, shape: tuple[int, ...], trial: _Trial, random: np.random.Generator
) -> Array:
    if dtype.kind is Kind.BOOL:
        return dtype.cast(random.integers(2, size=shape))
    if dtype.kind is Kind.INTEGER:
        values = random.choice(trial.integers, shape)
        special = [dtype.lowest, dtype.highest]
    else:
        values = random.uniform(0.1, 1, shape) if trial.is_positive else random.normal(size=shape)
        if dtype.numpy.kind == "c":
            values = values + 1j * random.normal(size=shape)
        special = _SPECIAL_FLOATS
    if trial.has_special_values:
        values = np.where(random.random(shape) < 0.5, random.choice(special, shape), values)
    return dtype.cast(values)


def _difference(before: Array, after: Array) -> str | None:
    if (before.dtype, before.shape) != (after.dtype, after.shape):
        was, now = (f"{DType.of(each)}{list(each.shape)}" for each in (before, after))
        return f" was {was}, and is now {now}"
    agree = before == after if before.dtype.kind in "biu" else _floats_agree(before, after)
    if np.all(agree):
        return None
    index = tuple(map(int, np.argwhere(~np.asarray(agree))[0]))
    where = f" at {list(index)}" if index else ""
    return f"{where} was {before[index]!s}, and is now {after[index]!s}"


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
