"""What a compile knows about its symbols' values, and what it has assumed of them.

A graph with symbols is compiled for all their values, unless it is compiled inside `using`. Passes
may then assume what is true of an example. Each assumption becomes a guard, which the caller must
check before every run.
"""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from pyxc.ir.dims import Dim, resolve, surely_less, symbols_in
from pyxc.support.interrupts import contextmanager

# The estimate for every symbol outside `using`, where nothing is known of their values.
_DEFAULT_SIZE = 64


@dataclass
class ShapeEnv:
    # Values that the symbols have had together. Every guard holds for them.
    example: Mapping[str, int]
    # Values for choosing tiles and tasks, which affect only speed.
    typical: Mapping[str, int]
    # Expressions that must be positive at run time.
    guards: set[Dim] = field(default_factory=set)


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
    return resolve(size, env.typical if env else dict.fromkeys(symbols_in(size), _DEFAULT_SIZE))


def assume_less(low: Dim, high: Dim) -> bool:
    """Whether `low < high` may be relied on: it is proven, or it is now guarded."""
    if surely_less(low, high):
        return True
    env = current()
    if env is None or resolve(high - low, env.example) <= 0:
        return False
    env.guards.add(high - low)
    return True
