"""Sorting, and the statistics that are read from a sorted axis."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import at_least_1d
from pyxc.lower.aten.reductions import as_number, finish
from pyxc.lower.aten.registry import Out, aten, lowering


def sorted_with_places(x: Value, dim: int, descending: bool = False) -> list[Value]:
    """The sorted numbers, and where each came from."""
    x = at_least_1d(as_number(x))
    axis = dim % x.rank
    return [*prims.sort.apply(x, ops.iota(x.shape, axis), axis=axis, descending=descending)]


def _values_and_places(out: Out, values: Value, places: Value) -> list[Value]:
    return [finish(out, values), ops.reshape(places, out.shape)]


@lowering(aten.sort.default)
def sort(out: Out, x: Value, dim: int, descending: bool) -> list[Value]:
    return _values_and_places(out, *sorted_with_places(x, dim, descending))


@lowering(aten.sort.stable)
def stable_sort(out: Out, x: Value, stable: bool | None, dim: int, descending: bool) -> list[Value]:
    return sort(out, x, dim, descending)


@lowering(aten.topk.default)
def topk(out: Out, x: Value, k: int, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    both = sorted_with_places(x, dim, descending=largest)
    return _values_and_places(out, *(ops.narrow(e, dim, 0, k) if x.rank else e for e in both))


@lowering(aten.kthvalue.default)
def kthvalue(out: Out, x: Value, k: int, dim: int, keepdim: bool) -> list[Value]:
    both = sorted_with_places(x, dim)
    return _values_and_places(out, *(ops.narrow(each, dim, k - 1, 1) for each in both))
