"""Makes a check fail where a user would only get a slower program."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyxc
from pyxc.support import stats


@contextmanager
def no_compile_fallback() -> Iterator[None]:
    """On the CPU, the fallback to plain StableHLO would hide a kernel that does not compile."""
    before = stats.counts["compile_retries"]
    yield
    if pyxc.config.target == "cpu" and stats.counts["compile_retries"] > before:
        raise AssertionError("a graph compiled only with a fallback")
