"""Where the layers count events and time, for `pyxc.metrics` to read."""

import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class GraphRecord:
    number: int
    ops: int
    line: str
    state: str = "new"
    hits: int = 0


class Hooks:
    """Callbacks that the device installs when it is registered."""

    # Marks a phase in a profiler's trace, if there is one.
    span: Callable[[str], contextlib.AbstractContextManager[object] | None] = lambda _: None
    # Waits until no program is running, so that the counts are complete.
    wait: Callable[[], None] = lambda: None


counts: Counter[str] = Counter()
seconds: defaultdict[str, float] = defaultdict(float)
graphs: dict[int, GraphRecord] = {}
# By the counter's name and the user's line.
counts_by_line: Counter[tuple[str, str]] = Counter()

next_graph_number = itertools.count(1).__next__


def count_at(name: str, line: str) -> None:
    counts[name] += 1
    counts_by_line[name, line] += 1


class timing:  # noqa: N801  (it is used as a function is, and costs less than one with `yield`)
    def __init__(self, phase: str) -> None:
        self._phase = phase

    def __enter__(self) -> None:
        self._start = time.perf_counter()
        self._span = Hooks.span(self._phase)
        if self._span:
            self._span.__enter__()

    def __exit__(self, *error: Any) -> None:
        if self._span:
            self._span.__exit__(*error)
        seconds[self._phase] += time.perf_counter() - self._start
