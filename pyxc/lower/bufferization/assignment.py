"""Buffer assignment for a straight-line program: what runs together, and where temporaries lie."""

import bisect
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from pyxc.ir.dims import Dim, ceil_divide
from pyxc.ir.graph import Value
from pyxc.ir.types import static

ALIGNMENT = 64


class Command(Protocol):
    """Each value stands for a whole allocation."""

    @property
    def reads(self) -> Sequence[Value]: ...
    @property
    def writes(self) -> Sequence[Value]: ...


AnyCommand = TypeVar("AnyCommand", bound=Command)


class Assignment(NamedTuple):
    """The temporaries take `size` bytes in all."""

    offsets: dict[Value, Dim]
    size: Dim


def bytes_of(value: Value) -> Dim:
    return value.size * -(-value.dtype.bits // 8)


def aligned_bytes_of(value: Value) -> Dim:
    return ceil_divide(bytes_of(value), ALIGNMENT) * ALIGNMENT


def assign_buffers(waves: Sequence[Sequence[Command]], placed: Container[Value]) -> Assignment:
    """What is written and not `placed` elsewhere is a temporary."""
    last_use = {x: at for at, wave in enumerate(waves) for c in wave for x in (*c.reads, *c.writes)}
    ending = defaultdict[int, list[Value]](list)
    fixed, symbolic = _Heap(), _Slots()
    for at, wave in enumerate(waves):
        for value in (x for command in wave for x in command.writes if x not in placed):
            memory = fixed if value.type.is_static else symbolic
            if value not in memory.offsets:
                memory.allocate(value)
                ending[last_use[value]].append(value)
        for value in ending.pop(at, ()):
            (fixed if value.type.is_static else symbolic).free(value)
    offsets = {value: fixed.size + offset for value, offset in symbolic.offsets.items()}
    return Assignment({**fixed.offsets, **offsets}, fixed.size + symbolic.size)


def in_waves(commands: Iterable[AnyCommand]) -> list[list[AnyCommand]]:
    """Groups neighbours that do not conflict. A barrier must follow each wave."""
    waves: list[list[AnyCommand]] = []
    read, written = set[Value](), set[Value]()
    for command in commands:
        waits = not (written.isdisjoint(command.reads) and written.isdisjoint(command.writes))
        if waits or not read.isdisjoint(command.writes) or not waves:
            waves.append([])
            read, written = set(), set()
        waves[-1].append(command)
        read.update(command.reads)
        written.update(command.writes)
    return waves


class _Heap:
    """Best fit, for values of fixed size."""

    def __init__(self) -> None:
        self.offsets: dict[Value, int] = {}
        self.size = 0
        # The start and the end of each free range, in order. No two touch.
        self._gaps: list[tuple[int, int]] = []

    def allocate(self, value: Value) -> None:
        size = _static_bytes(value)
        fits = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        last = [gap for gap in self._gaps[-1:] if gap[1] == self.size]
        start = self.size
        if fits or last:
            self._gaps.remove(gap := min(fits or last, key=lambda each: each[1] - each[0]))
            start, end = gap
            if start + size < end:
                bisect.insort(self._gaps, (start + size, end))
        self.offsets[value], self.size = start, max(self.size, start + size)

    def free(self, value: Value) -> None:
        start, end = self.offsets[value], self.offsets[value] + _static_bytes(value)
        at = bisect.bisect(self._gaps, (start, end))
        if at < len(self._gaps) and self._gaps[at][0] == end:
            _, end = self._gaps.pop(at)
        if at and self._gaps[at - 1][1] == start:
            start, _ = self._gaps.pop(at := at - 1)
        self._gaps.insert(at, (start, end))


def _static_bytes(value: Value) -> int:
    return max(ALIGNMENT, static(aligned_bytes_of(value)))


class _Slots:
    """Symbolic sizes cannot be compared, so only values of one size share memory."""

    def __init__(self) -> None:
        self.offsets: dict[Value, Dim] = {}
        self.size: Dim = 0
        self._free = defaultdict[Dim, list[Dim]](list)

    def allocate(self, value: Value) -> None:
        if free := self._free[size := aligned_bytes_of(value)]:
            self.offsets[value] = free.pop()
        else:
            self.offsets[value], self.size = self.size, self.size + size

    def free(self, value: Value) -> None:
        self._free[aligned_bytes_of(value)].append(self.offsets[value])
