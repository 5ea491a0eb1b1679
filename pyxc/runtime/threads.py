"""How many threads run a program on the CPU."""

import os


def cores() -> int:
    """A container may allow fewer than its machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Wanted:
    count = cores()


def use(count: int) -> None:
    _Wanted.count = count


def count() -> int:
    return _Wanted.count
