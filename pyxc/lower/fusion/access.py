"""Strided access patterns: where a tensor's elements are in a buffer, after any layout ops."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides, product
from pyxc.ir.graph import Node


class Misaligned(Exception):
    """Strides cannot describe a layout op's result. Never raised for a contiguous operand."""


class Run(NamedTuple):
    size: Dim
    stride: Dim


Runs = tuple[Run, ...]


def merged(runs: Iterable[Run]) -> Runs:
    """Coalesces adjacent runs, keeping the order in which the elements are visited."""
    kept: list[Run] = []
    for size, stride in runs:
        if kept and kept[-1].stride == size * stride:
            size = size * kept.pop().size
        if size != 1:
            kept.append(Run(size, stride))
    return tuple(kept)


def only_stride(runs: Runs) -> Dim:
    if len(runs) > 1:
        raise Misaligned
    return inner_stride(runs)


def inner_stride(runs: Runs) -> Dim:
    return runs[-1].stride if runs else 0


class Access(NamedTuple):
    """Nested loops, the outermost first, that reach a tensor's elements in row-major order.

    It does not depend on the tensor's shape, so a reshape leaves it as it is.
    """

    offset: Dim
    runs: Runs

    @staticmethod
    def whole(size: Dim) -> "Access":
        return Access(0, merged([Run(size, 1)]))

    @staticmethod
    def of(view: Node) -> "Access":
        return Access(view["offset"], tuple(map(Run, view["sizes"], view["strides"])))

    @staticmethod
    def joined(offset: Dim, axes: Iterable[Iterable[Run]]) -> "Access":
        return Access(offset, merged(run for axis in axes for run in axis))

    @property
    def footprint(self) -> Dim:
        """The number of elements read, not counting the repeats of a broadcast."""
        return product(size for size, stride in self.runs if stride != 0)

    def split(self, shape: Sequence[Dim]) -> list[Runs]:
        """Splits the runs among the axes of `shape`, or raises `Misaligned`."""
        left, axes = list(self.runs), []
        for wanted in reversed(shape):
            axis: list[Run] = []
            while wanted != 1:
                size, stride = left.pop()
                if not divides(size, wanted):
                    if not divides(wanted, size):
                        raise Misaligned
                    left.append(Run(size // wanted, stride * wanted))
                    size = wanted
                axis.insert(0, Run(size, stride))
                wanted = wanted // size
            axes.append(tuple(axis))
        return axes[::-1]

    def splits_into(self, shape: Sequence[Dim]) -> bool:
        try:
            self.split(shape)
        except Misaligned:
            return False
        return True

    def after(self, layout: Node) -> "Access":
        """The access to a layout op's result, if this is that to its operand."""
        shape = layout.operands[0].shape
        if layout.op is prims.transpose:
            return self.transposed(shape, layout["order"])
        if layout.op is prims.broadcast:
            return self.broadcast(layout["shape"], layout["axes"])
        if layout.op is prims.reverse:
            return self.reversed(shape, layout["axes"])
        if layout.op is prims.slice_:
            slices = zip(layout["start"], layout["shape"], layout["step"], strict=True)
            return self.sliced(shape, slices)
        return self if layout.op is prims.reshape else self.windows(layout)

    def transposed(self, shape: Sequence[Dim], order: Sequence[int]) -> "Access":
        axes = self.split(shape)
        return Access.joined(self.offset, (axes[axis] for axis in order))

    def broadcast(self, shape: Sequence[Dim], kept: Sequence[int]) -> "Access":
        old = dict(zip(kept, self.split([shape[axis] for axis in kept]), strict=True))
        return Access.joined(self.offset, (old.get(at, [Run(n, 0)]) for at, n in enumerate(shape)))

    def reversed(self, shape: Sequence[Dim], flipped: Sequence[int]) -> "Access":
        offset, axes = self.offset, self.split(shape)
        for axis in flipped:
            for size, stride in axes[axis]:
                offset = offset + (size - 1) * stride
            axes[axis] = tuple(Run(size, -stride) for size, stride in axes[axis])
        return Access.joined(offset, axes)

    def sliced(self, shape: Sequence[Dim], slices: Iterable[tuple[Dim, Dim, int]]) -> "Access":
        """Applies a strided slice, given as a start, a count and a step for each axis."""
        offset, axes = self.offset, []
        for runs, size, (start, count, step) in zip(self.split(shape), shape, slices, strict=True):
            if count != size:
                # Only the outermost run can be sliced, and only at whole iterations of the inner
                # ones.
                inner, stride = size // runs[0].size, runs[0].stride
                if inner != 1 and not (
                    step == 1 and divides(inner, start) and divides(inner, count)
                ):
                    raise Misaligned
                offset = offset + start // inner * stride
                runs = (Run(count // inner, stride * step), *runs[1:])
            axes.append(runs)
        return Access.joined(offset, axes)

    def windows(self, patches: Node) -> "Access":
        batch, *space, channels = self.split(patches.operands[0].shape)
        strides = [only_stride(runs) for runs in space] * 2
        steps = (*patches["stride"], *patches["dilation"])
        inner = zip(patches.result.shape[1:-1], strides, steps, strict=True)
        runs = [Run(size, stride * by) for size, stride, by in inner]
        return Access.joined(self.offset, [batch, runs, channels])
