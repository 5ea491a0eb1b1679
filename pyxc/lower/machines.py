"""What the choice of a matmul's tiles needs to know about a processor."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Machine(NamedTuple):
    # The `f32` elements in a vector register.
    lanes: int
    # A tile has this many rows of two vectors. With its operands, it fills the registers.
    max_tile_rows: int
    # A task's panels stay in the second-level cache, while its rows pass through the first.
    panel_bytes_in_task: int
    multiplications_in_task: int


AVX2 = Machine(8, max_tile_rows=6, panel_bytes_in_task=64 << 10, multiplications_in_task=1 << 20)
AVX512 = Machine(
    16, max_tile_rows=12, panel_bytes_in_task=512 << 10, multiplications_in_task=1 << 24
)

# Exports and `pyxc-opt` keep this default, so that their output is the same on every host.
_current: ContextVar[Machine] = ContextVar("machine", default=AVX2)
current = _current.get


@contextmanager
def using(machine: Machine) -> Iterator[None]:
    token = _current.set(machine)
    try:
        yield
    finally:
        _current.reset(token)
