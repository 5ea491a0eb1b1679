"""Where the layers count events and time, for `pyxc.metrics` to read."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

counts: Counter[str] = Counter()
seconds: defaultdict[str, float] = defaultdict(float)


@contextmanager
def timing(phase: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[phase] += time.perf_counter() - start
