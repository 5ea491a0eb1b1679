"""Speculation: starts a loop's next program while Python is still recording that step.

A decoding loop reads each token on the host, so nothing else would run while it records the next
step. But every input of that step is known by then: a result of a recent step, the same tensor as
last time, or a counter that moves by a fixed amount. The speculative result is used only if the
recorded step calls the same program with the same inputs.
"""

import atexit
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from pyxc.capture.core.state import RECENT_STEPS, device_state
from pyxc.capture.execution.program_thread import Future
from pyxc.compiler.program import Runner
from pyxc.runtime.buffers import Buffer
from pyxc.support import stats
from pyxc.support.interrupts import uninterrupted

# An input that is no larger than this is compared by its contents.
_SMALL_BYTES = 256
# A wrong guess delays the next step. After a miss that follows fewer hits than this, the predictor
# backs off.
_HITS_WORTH_A_MISS = 8
_SAME = "same"
_COUNTER_DTYPES = (np.int64, np.float32, np.float64)

Result = tuple[list[Buffer], Exception | None]

_state = device_state.speculation


class Predictor:
    """Predicts one program's next inputs from where each came from in earlier runs."""

    def __init__(self, accepts: Callable[[Sequence[Buffer]], bool], size_count: int) -> None:
        """`accepts` says whether the program can safely run on some inputs.

        The last `size_count` inputs carry symbolic sizes, so only their lengths matter.
        """
        self._accepts, self._size_count = accepts, size_count
        self._run: Callable[[], Runner | None] = lambda: None
        self._inputs: list[Callable[[], Buffer | None]] = []
        # Each input's origin: (a recent step's age, its output's index), `_SAME`, a counter's
        # increment, or None if unknown.
        self._origins: list[Any] = []
        self._after: Hashable = None
        self._streak = self._hits = 0
        self._patience = 1

    def started(self, run: Runner, inputs: Sequence[Buffer]) -> Future[Result] | None:
        """Learns from a requested run. Returns its future if speculation has started it."""
        guess, _state.guess = _state.guess, None
        is_hit = guess is not None and guess.owner is self and guess.matches(run, inputs)
        if is_hit:
            self._hits += 1
        elif guess is not None:
            guess.owner.note_miss()
        self._learn(run, inputs)
        return guess.future if guess and is_hit else None

    @uninterrupted
    def note_miss(self) -> None:
        self._patience = 1 if self._hits >= _HITS_WORTH_A_MISS else 2 * self._patience
        self._streak = self._hits = 0

    def guess(self, after: Hashable, submit: Callable[..., Any]) -> "SpeculativeRun | None":
        run = self._run()
        if run is None or self._streak < self._patience or after != self._after:
            return None
        inputs = [self._predicted(at, origin) for at, origin in enumerate(self._origins)]
        known = [each for each in inputs if each is not None]
        if len(known) < len(inputs) or not self._accepts(known):
            return None
        return SpeculativeRun(self, run, known, submit(_uncounted, run, known))

    def is_same(self, at: int, old: Buffer, new: Buffer) -> bool:
        return old is new or self._change(at, old, new) == 0

    def _learn(self, run: Runner, inputs: Sequence[Buffer]) -> None:
        made = {
            each(): (age, at)
            for age, (_, outputs) in enumerate(_state.recent)
            for at, each in enumerate(outputs)
        }
        origins: list[Any] = [None] * len(inputs)
        for at, (was, now) in enumerate(zip(self._inputs, inputs, strict=False)):
            old = was()
            origins[at] = _SAME if old is now else made.get(now) or self._change(at, old, now)
        # A number that stays the same may come in the same buffer or in another.
        origins = [_SAME if each == 0 else each for each in origins]
        after = _state.recent[0][0] if _state.recent else None
        is_regular = None not in origins and (origins, after) == (self._origins, self._after)
        self._streak = self._streak + 1 if is_regular else 0
        self._origins, self._after, self._run = origins, after, weakref.ref(run)
        self._inputs = [self.watcher(at, each) for at, each in enumerate(inputs, -len(inputs))]
        _state.predictor, _state.steps_left = weakref.ref(self), RECENT_STEPS

    def watcher(self, from_end: int, buffer: Buffer) -> Callable[[], Buffer | None]:
        """A reference to the buffer, which is weak if the buffer is large."""
        is_kept = from_end >= -self._size_count or _is_small(buffer)
        return (lambda: buffer) if is_kept else weakref.ref(buffer)

    def _is_size(self, at: int) -> bool:
        return at >= len(self._inputs) - self._size_count

    def _change(self, at: int, old: Buffer | None, new: Buffer) -> float | None:
        """By how much a counter or a size has moved. None for any other difference."""
        if old is None:
            return None
        if self._is_size(at):
            return new.shape[0] - old.shape[0]
        if old.shape != new.shape or not _is_small(new):
            return None
        if old.array.tobytes() == new.array.tobytes():
            return 0
        # A float can be a counter: beam search divides by the length. 0.0 and -0.0 differ in their
        # bits but subtract to zero, so they give None.
        is_counter = not new.shape and new.dtype in _COUNTER_DTYPES
        return (new.array.item() - old.array.item() or None) if is_counter else None

    def _predicted(self, at: int, origin: Any) -> Buffer | None:
        if type(origin) is tuple:
            outputs = _state.recent[origin[0]][1] if origin[0] < len(_state.recent) else []
            return outputs[origin[1]]() if origin[1] < len(outputs) else None
        last = self._inputs[at]()
        if origin is _SAME or last is None:
            return last
        if self._is_size(at):
            length = last.shape[0] + origin
            return Buffer((length,), last.dtype) if length > 0 else None
        number = last.array.item() + origin
        return Buffer.scalar(number, last.dtype) if abs(number) < 2**63 else None


class SpeculativeRun:
    """A run on predicted inputs. It is dropped when an input is freed, as the loop has ended."""

    def __init__(
        self, owner: Predictor, run: Runner, inputs: list[Buffer], future: Future[Result]
    ) -> None:
        self.owner, self._run = owner, weakref.ref(run)
        self.future = future
        self._inputs = [owner.watcher(at, x) for at, x in enumerate(inputs, -len(inputs))]
        self._watchers = [weakref.ref(each, _drop_guess) for each in (run, *inputs)]

    def matches(self, run: Runner, inputs: Sequence[Buffer]) -> bool:
        guessed = [each() for each in self._inputs]
        if self._run() is not run:
            return False
        pairs = enumerate(zip(guessed, inputs, strict=True))
        return all(old and self.owner.is_same(at, old, new) for at, (old, new) in pairs)


@uninterrupted
def _drop_guess(_: object) -> None:
    guess, _state.guess = _state.guess, None
    if guess:
        guess.owner.note_miss()


# Otherwise its watchers would call `_drop_guess` after this module's globals are cleared.
atexit.register(setattr, _state, "guess", None)


def note_step(entry: Hashable, outputs: Iterable[Buffer]) -> None:
    if _state.steps_left:
        _state.steps_left -= 1
        _state.recent.appendleft((entry, list(map(weakref.ref, outputs))))
    elif _state.recent:
        _state.recent.clear()


def is_expected() -> bool:
    return bool(_state.recent) and _state.guess is None


def start_next(submit: Callable[..., Any]) -> None:
    """Starts a speculative run if one is predicted. Call it after the host has read a result."""
    if predictor := _state.predictor():
        _state.guess = predictor.guess(_state.recent[0][0], submit)


def counted(future: Future[Result]) -> Result:
    result = future.result()
    stats.counts["executions"] += 1
    return result


def _uncounted(run: Runner, inputs: list[Buffer]) -> Result:
    """Runs without counting an execution. `counted` does that if the results are used."""
    result = run(inputs)
    stats.counts["executions"] -= 1
    return result


def _is_small(buffer: Buffer) -> bool:
    return math.prod(buffer.shape) * buffer.dtype.itemsize <= _SMALL_BYTES
