"""Where the layers count events and time, for `pyxc.metrics` to read."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass
class GraphRecord:
    number: int
    ops: int
    line: str
    state: str = "new"
    hits: int = 0


class Hooks:
    """What the device adds once it is registered."""

    # Marks a phase in a profiler's trace.
    span: Callable[[str], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    # Returns once no program is running, so that its counts are in.
    wait: Callable[[], None] = lambda: None


counts: Counter[str] = Counter()
seconds: defaultdict[str, float] = defaultdict(float)
graphs: dict[int, GraphRecord] = {}
# By the counter's name and the user's line.
counts_by_line: Counter[tuple[str, str]] = Counter()


def count_at(name: str, line: str) -> None:
    counts[name] += 1
    counts_by_line[name, line] += 1


@contextlib.contextmanager
def timing(phase: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        with Hooks.span(phase):
            yield
    finally:
        seconds[phase] += time.perf_counter() - start
