"""How many threads run a program on the CPU."""

import os


class _Wanted:
    # A container may allow fewer cores than its machine has.
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )


def use(count: int) -> None:
    _Wanted.count = count


def count() -> int:
    return _Wanted.count
