"""The sizes that a program serves. Every run is verified against them, so no guess is trusted."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pyxc.ir.dims import Dim, resolve
from pyxc.ir.types import Shape

# A symbol that is not a dimension of any input is passed as the length of a dummy buffer.
LARGEST_SYMBOL = 1 << 24


class Source(NamedTuple):
    """A symbol's value is `trace.sizes[entry][slot] // divisor`."""

    entry: int
    slot: int
    divisor: int


class SizePattern:
    """A dimension for each of a trace's sizes, and the guards that the compile left."""

    def __init__(self, sizes: Sequence[Shape], sources: Mapping[str, Source]) -> None:
        self.sizes = list(sizes)
        self.sources = sources
        self.guards: Collection[Dim] = ()
        # A model's layers repeat the same few entries.
        numbers = {each: number for number, each in enumerate(dict.fromkeys(sizes))}
        self._entries, self._numbers = list(numbers), [numbers[each] for each in sizes]
        self._symbolic = {dim for each in numbers for dim in each if not isinstance(dim, int)}

    def match(self, sizes: list[tuple[int, ...]]) -> dict[str, int] | None:
        """The symbols' values, if they give exactly these sizes and every guard holds."""
        if not self.sources:
            return {} if sizes == self.sizes else None
        symbols = self.bind(sizes)
        if not self.allows(symbols):
            return None
        value: Any = {dim: resolve(dim, symbols) for dim in self._symbolic}.get
        entries = [tuple(map(value, each, each)) for each in self._entries]
        return symbols if list(map(entries.__getitem__, self._numbers)) == sizes else None

    def allows(self, symbols: Mapping[str, int]) -> bool:
        is_in_range = all(0 < each <= LARGEST_SYMBOL for each in symbols.values())
        try:
            return is_in_range and all(resolve(guard, symbols) > 0 for guard in self.guards)
        except ZeroDivisionError:
            return False

    def bind(self, sizes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        return {name: sizes[at][slot] // by for name, (at, slot, by) in self.sources.items()}
