"""How many threads run a program on the CPU."""

import os


class _Wanted:
    count = os.cpu_count() or 1


def use(count: int) -> None:
    _Wanted.count = count


def count() -> int:
    return _Wanted.count
