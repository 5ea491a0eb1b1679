"""Keeps Python's cycle collector out of the way while a graph is built."""

import gc
from collections.abc import Iterator

from pyxc.support.interrupts import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the collector, since each collection would traverse the whole growing graph."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
