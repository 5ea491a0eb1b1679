"""The blocks that static and dynamic slices read or write, and proofs of how two overlap."""

from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.graph import Node, Value


class Span(NamedTuple):
    """A block's extent along one axis. A start that is a value is clamped at run time."""

    start: Dim | Value
    length: Dim


Box = tuple[Span, ...]


def box_of(node: Node) -> Box:
    """The block of its first operand that a `slice`, `read_box` or `write_box` touches."""
    x, *rest = node.operands
    if node.op is prims.slice_:
        ranges = zip(node["start"], node["shape"], node["step"], strict=True)
        return tuple(Span(start, (count - 1) * step + 1) for start, count, step in ranges)
    shape = node["shape"] if node.op is prims.read_box else rest.pop(0).shape
    return tuple(map(_clamped, rest, shape, x.shape))


def _clamped(start: Value, length: Dim, size: Dim) -> Span:
    fixed, last = ops.splat_of(start), size - length
    if last == 0 or (fixed is not None and fixed <= 0):
        return Span(0, length)
    if fixed is not None and isinstance(last, int):
        return Span(min(int(fixed), last), length)
    return Span(start, length)


def place_within(inner: Box, outer: Box) -> list[Dim] | None:
    """Where `inner` starts in `outer`, if it surely lies wholly inside."""
    offsets: list[Dim] = []
    for small, large in zip(inner, outer, strict=True):
        if small == large:
            offsets.append(0)
            continue
        if isinstance(small.start, Value) or isinstance(large.start, Value):
            return None
        offset = small.start - large.start
        if not (_at_most(0, offset) and _at_most(offset + small.length, large.length)):
            return None
        offsets.append(offset)
    return offsets


def are_disjoint(first: Box, second: Box) -> bool:
    """Whether the blocks provably do not overlap. False means "not proven"."""
    pairs = zip(first, second, strict=True)
    return any(_ends_before(a, b) or _ends_before(b, a) for a, b in pairs)


def _ends_before(first: Span, second: Span) -> bool:
    if isinstance(first.start, Value) or isinstance(second.start, Value):
        return False
    return _at_most(first.start + first.length, second.start)


def _at_most(low: Dim, high: Dim) -> bool:
    return surely_less(low, high + 1)
