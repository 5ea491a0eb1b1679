"""Shares a launch's work among its threads, and lets a team of them combine their registers."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from pyxc.errors import IRError
from pyxc.ir import prims, shape_env
from pyxc.ir.dims import Dim, ceil_divide, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.library.floats import INTEGER_OF_WIDTH
from pyxc.ir.shape_env import assume_less
from pyxc.lower.codegen.loops.arithmetic import Arithmetic, Combiner
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register, Space
from pyxc.lower.codegen.templates.addressing import lanes_dividing
from pyxc.lower.codegen.templates.tasks import likely
from pyxc.lower.machines import Gpu, Machine

Registers = Sequence[Register]

# A warp. So many threads that read neighbouring elements use whole cache lines.
_COALESCED = 32
# With vectors, so do this many.
_COALESCED_ACROSS = 8


def gpu_of(machine: Machine) -> Gpu:
    assert machine.gpu is not None
    return machine.gpu


def power_of_two(least: int) -> int:
    return 1 << (max(1, least) - 1).bit_length()


def threads_for(machine: Machine, wanted: int) -> int:
    """The size of a workgroup. It is whole subgroups, since a shuffle needs all their threads."""
    return min(machine.max_threads, max(_COALESCED, power_of_two(wanted)))


def team_size(machine: Machine, lines: Dim, length: Dim, is_across: bool) -> int:
    """How many threads share a line: few if there are lines enough to keep the device busy."""
    wanted = gpu_of(machine).busy_threads // likely(lines)
    most = machine.max_threads
    if is_across:
        most = max(1, most // min(_COALESCED_ACROSS, power_of_two(likely(lines))))
    else:
        wanted = max(wanted, _COALESCED)
    # A symbolic length may be far from its estimate.
    useful = length if isinstance(length, int) else max(likely(length), 2 * _COALESCED)
    return min(most, power_of_two(min(wanted, useful // (4 if is_across else 1))))


def require_short_loops(machine: Machine, iterations: Dim) -> None:
    """Mesa's software driver would end a thread's loops early, and report nothing."""
    most = gpu_of(machine).max_iterations
    if (
        most
        and (shape_env.current() or isinstance(iterations, int))
        and not assume_less(iterations, most)
    ):
        raise IRError(f"a thread would loop {iterations} times, and {machine.name} stops at {most}")


def both(math: Arithmetic, *conditions: Register | None) -> Register | None:
    """Their conjunction, where `None` always holds."""
    given = [each for each in conditions if each is not None]
    return functools.reduce(functools.partial(math.apply, prims.and_), given) if given else None


class Team:
    """`size` threads of a workgroup, whose numbers are `stride` apart. Both are powers of two."""

    def __init__(self, b: Builder, threads: int, size: int, stride: int = 1) -> None:
        self._b, self._math = b, Arithmetic(b)
        self._threads, self.size, self._stride = threads, size, stride
        self._thread = b.index("thread_id")
        self.member = self._thread // stride % size
        self._mailboxes: dict[int, Buffer] = {}

    def all_reduce(self, combine: Combiner, totals: Registers) -> Registers:
        """Every member gets the combination of all their totals."""
        for bit in self._bits():
            totals = combine(totals, self._exchange(totals, bit))
        return totals

    def scan(self, combine: Combiner, total: Register, identity: Register) -> Registers:
        """The combination of the earlier members' totals, and that of all of them."""
        math, earlier = self._math, identity
        for bit in self._bits():
            (other,) = self._exchange([total], bit)
            is_later = math.is_less(0, self.member // bit % 2)
            earlier = math.apply(prims.select, is_later, *combine([other], [earlier]), earlier)
            pairs = ((other, total), (total, other))
            low, high = (math.apply(prims.select, is_later, *pair) for pair in pairs)
            (total,) = combine([low], [high])
        return earlier, total

    def _bits(self) -> list[int]:
        return [1 << each for each in range(self.size.bit_length() - 1)]

    def _exchange(self, values: Registers, bit: int) -> list[Register]:
        """The values of the member whose number differs in this bit."""
        b, math, mask = self._b, self._math, bit * self._stride
        words = [word for each in values for word in _words_of(math, each)]
        if mask < gpu_of(b.machine).subgroup_size:
            words = [b.emit("shuffle", Register(DType.i32), x, attribute=mask) for x in words]
        else:
            words = self._through_memory(words, mask)
        left = iter(words)
        return [
            b.pack([_from_words(math, left, each.dtype) for _ in range(each.lanes)])
            for each in values
        ]

    def _through_memory(self, words: Registers, mask: int) -> list[Register]:
        b, size = self._b, len(words) * self._threads
        if size not in self._mailboxes:
            self._mailboxes[size] = b.buffer(DType.i32, size, Space.SHARED)
        mailbox, starts = self._mailboxes[size], range(0, size, self._threads)
        for start, word in zip(starts, words, strict=True):
            b.store(mailbox, start + self._thread, word)
        b.effect("barrier")
        partner = self._thread + mask - self._thread // mask % 2 * (2 * mask)
        received = [b.load(mailbox, start + partner) for start in starts]
        b.effect("barrier")
        return received


def _words_of(math: Arithmetic, x: Register) -> Iterator[Register]:
    for lane in (math.extract(x, at) for at in range(x.lanes)):
        bits = math.bitcast(lane, INTEGER_OF_WIDTH[x.dtype.bits]) if x.dtype.is_float else lane
        yield math.convert(bits, DType.i32)
        if x.dtype.bits == 64:
            yield math.convert(math.apply(prims.shift_right, bits, 32), DType.i32)


def _from_words(math: Arithmetic, words: Iterator[Register], dtype: DType) -> Register:
    bits = math.convert(next(words), INTEGER_OF_WIDTH[dtype.bits] if dtype.is_float else dtype)
    if dtype.bits == 64:
        high = math.apply(prims.shift_left, math.convert(next(words), DType.i64), 32)
        bits = math.apply(prims.or_, high, math.apply(prims.and_, bits, (1 << 32) - 1))
    return math.bitcast(bits, dtype)


class Grid:
    """A launch with a team for each of `count` items. A spare team repeats the last item.

    Neighbouring threads are in one team, or else work on neighbouring items, `across` the teams.
    """

    def __init__(self, b: Builder, count: Dim, size: int = 1, is_across: bool = False) -> None:
        self._b, self._math = b, Arithmetic(b)
        self._threads = threads_for(b.machine, likely(count) * size)
        teams = self._threads // size
        self._tasks = ceil_divide(count, teams)
        self.team = Team(b, self._threads, size, teams if is_across else 1)
        thread = b.index("thread_id")
        self.item = b.index("task_id") * teams + (thread % teams if is_across else thread // size)
        self.is_needed: Register | None = None
        self._one_if_needed: Index = 1
        if not divides(teams, count):
            self.is_needed = self._math.is_less(self.item, b.size(count))
            self._one_if_needed = b.minimum(b.maximum(b.size(count) - self.item, 0), 1)
            self.item = b.minimum(self.item, b.size(count - 1))

    def limit(self, stop: Index) -> Index:
        """The end of a loop that a spare team skips."""
        return stop * self._one_if_needed

    def as_leader(self) -> AbstractContextManager[None]:
        """For what only one thread may do for each item."""
        is_first = self._math.is_less(self.team.member, 1) if self.team.size > 1 else None
        return self._b.when(both(self._math, self.is_needed, is_first))

    def finish(self, name: str) -> Function:
        return self._b.finish(name, self._tasks, self._threads)


class Spread:
    """The GPU's `Shares`: each matrix that it covers gets a thread for every vector."""

    def __init__(self, b: Builder, elements: Dim) -> None:
        self._b, self._math = b, Arithmetic(b)
        self._threads = threads_for(b.machine, likely(elements))
        self._number = b.index("task_id") * self._threads + b.index("thread_id")
        self._taken: Dim = 0

    def cover(
        self, rows: Dim, columns: Dim, lanes: int, body: Callable[[Index, Index, int], None]
    ) -> None:
        b, math, lanes = self._b, self._math, lanes_dividing([columns], lanes)
        number, count = self._number - b.size(self._taken), rows * (columns // lanes)
        is_after = math.is_less(-1, number) if self._taken != 0 else None
        with b.when(both(math, is_after, math.is_less(number, b.size(count)))):
            vectors = b.divisor(columns // lanes)
            row, column = (0, number) if rows == 1 else (number // vectors, number % vectors)
            body(row, column * lanes, lanes)
        self._taken = self._taken + count

    def finish(self, name: str) -> Function:
        return self._b.finish(name, ceil_divide(self._taken, self._threads), self._threads)
