"""What a compile knows about its symbols' values, and what it has assumed of them.

A graph with symbols is compiled for all their values, unless it is compiled inside `using`. Passes
may then assume what is true of an example. Each assumption becomes a guard, which the caller must
check before every run.

An export has only one program. Its environment is final: it takes the guards that a lowering cannot
do without, and none that would only buy speed.
"""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from pyxc.errors import Unsupported
from pyxc.ir.dims import Dim, resolve, surely_less, symbols_in
from pyxc.ir.types import static
from pyxc.support.interrupts import contextmanager

# The estimate for every symbol outside `using`, where nothing is known of their values.
DEFAULT_SIZE = 64


@dataclass
class ShapeEnv:
    # Values that the symbols have had together. Every guard holds for them.
    example: Mapping[str, int]
    # Values for choosing tiles and tasks, which affect only speed.
    typical: Mapping[str, int]
    # Expressions that must be positive at run time.
    guards: set[Dim] = field(default_factory=set)
    # Whether no other program can take over where a guard fails.
    is_final: bool = False


_current: ContextVar[ShapeEnv | None] = ContextVar("shape_env", default=None)
current = _current.get


@contextmanager
def using(env: ShapeEnv | None) -> Iterator[None]:
    outer = _current.get()
    try:
        _current.set(env)
        yield
    finally:
        _current.set(outer)


def estimate(size: Dim) -> int:
    """A likely value, for choices that affect only speed."""
    if isinstance(size, int):
        return size
    env = current()
    return resolve(size, env.typical if env else dict.fromkeys(symbols_in(size), DEFAULT_SIZE))


def assume_less(low: Dim, high: Dim) -> bool:
    """Whether `low < high` may be relied on: it is proven, or it is now guarded."""
    if surely_less(low, high):
        return True
    env = current()
    if env is None or env.is_final or resolve(high - low, env.example) <= 0:
        return False
    env.guards.add(high - low)
    return True


def in_order(first: Dim, second: Dim) -> tuple[Dim, Dim]:
    """The lesser and the greater. A dimension has no `min`, so the example's order is guarded."""
    for low, high in ((first, second), (second, first)):
        if surely_less(low, high + 1):
            return low, high
    if (env := current()) is None:
        raise Unsupported(f"it is not known which of {first} and {second} is greater")
    # Equal sizes get the same order whichever comes first.
    low, high = sorted((first, second), key=lambda dim: (resolve(dim, env.example), str(dim)))
    env.guards.add(high + 1 - low)
    return low, high


def guard_at_most(low: Dim, high: Dim) -> None:
    """For a bound that the op's caller owes it, and that an export's trace may not have checked."""
    env = current()
    if env and env.is_final and not surely_less(low, high + 1):
        env.guards.add(high + 1 - low)


def require_equal(first: Dim, second: Dim) -> None:
    """Guards that the two are equal, as they are in the example."""
    if first != second:
        env = current()
        if env is None or resolve(first - second, env.example):
            raise Unsupported(f"the sizes {first} and {second} must be equal")
        env.guards |= {first + 1 - second, second + 1 - first}


def prefer_static(*dims: Dim) -> None:
    """Refuses symbols if a program for fixed sizes, which would be faster, can take over."""
    env = current()
    if not (env and env.is_final):
        for dim in dims:
            static(dim)
