"""Turns a position in a strided access into an offset in its buffer."""

from collections.abc import Sequence

from pyxc.ir.dims import Dim, divides
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.fusion.access import Runs


def offset_of(b: Builder, runs: Runs, position: Index) -> Index:
    """How far the element at `position` of the nested loops lies from the first."""
    offset: Index = 0
    for at, (size, stride) in reversed(list(enumerate(runs))):
        if stride != 0:
            offset = offset + (position % b.divisor(size) if at else position) * b.size(stride)
        if at:
            position = position // b.divisor(size)
    return offset


def lanes_dividing(sizes: Sequence[Dim], most: int) -> int:
    """The widest vector, found by halving `most`, that divides all of `sizes`."""
    while not all(divides(most, size) for size in sizes):
        most //= 2
    return most
