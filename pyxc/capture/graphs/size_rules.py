"""Shape rules for ops such as convolution, which a few samples could not reveal."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pyxc.capture.core.nodes import Call
from pyxc.ir.dims import Dim, substitute, symbols_in
from pyxc.ir.types import TensorType
from pyxc.lower.aten.axes import per_axis
from pyxc.lower.aten.pooling import overhang

# The number of spatial axes of each pooling op.
_POOLS = {
    f"aten.{name.format(count)}": count
    for count in (2, 3)
    for name in ("avg_pool{}d", "max_pool{}d_with_indices")
}


class Rule(NamedTuple):
    """`size` equals `formula(*sources)`. Sizes keep whatever representation the call used."""

    size: Any
    sources: tuple[Any, ...]
    formula: Callable[..., Dim]


def rules_of(call: Call, operands: Sequence[TensorType]) -> Iterator[Rule]:
    name = call.op.name.removesuffix("_backward")
    if call.body:
        yield from _of_body(call, operands)
    elif name == "aten.cat":
        result = call.result_types[0]
        axis = call.attributes["dim"] % result.rank
        parts = tuple(each.shape[axis] for each in operands if each.rank == result.rank)
        yield Rule(result.shape[axis], parts, lambda *sizes: sum(sizes))
    elif name == "aten.convolution" or name in _POOLS:
        # A backward op takes the gradient of the result, and then the forward op's operands.
        result, *given = operands if name != call.op.name else (call.result_types[0], *operands)
        formulas = _pooled(call, _POOLS[name]) if name in _POOLS else _convolved(call, given[1])
        for axis, formula in enumerate(formulas, start=-len(formulas)):
            yield Rule(result.shape[axis], (given[0].shape[axis],), formula)


def _of_body(call: Call, operands: Sequence[TensorType]) -> Iterator[Rule]:
    assert call.body is not None
    stated = (*call.body.input_types[: len(operands)], *call.body.output_types)
    for symbolic, actual in zip(stated, (*operands, *call.result_types), strict=True):
        for dim, size in zip(symbolic.shape, actual.shape, strict=True):
            if names := sorted(symbols_in(dim)):
                sources = tuple(call.attributes[name] for name in names)
                yield Rule(size, sources, functools.partial(_substituted, dim, names))


def _substituted(dim: Dim, names: Sequence[str], *sizes: Dim) -> Dim:
    return substitute(dim, dict(zip(names, sizes, strict=True)))


def _positions(margin: int, step: int, size: Dim) -> Dim:
    return (size + margin) // step + 1


def _spread(margin: int, step: int, size: Dim) -> Dim:
    return (size - 1) * step - margin


def _convolved(call: Call, filters: TensorType) -> list[Callable[[Dim], Dim]]:
    window, names = filters.shape[2:], ("stride", "padding", "dilation", "output_padding")
    if not all(isinstance(width, int) for width in window):
        return []
    settings = (per_axis(call.attributes[name] or [0], len(window)) for name in names)
    formulas: list[Callable[[Dim], Dim]] = []
    for width, step, padding, gap, extra in zip(window, *settings, strict=True):
        margin: Any = 2 * padding - (width - 1) * gap - 1
        if call.attributes["transposed"]:
            formulas.append(functools.partial(_spread, margin - extra, step))
        else:
            formulas.append(functools.partial(_positions, margin, step))
    return formulas


def _pooled(call: Call, count: int) -> list[Callable[[Dim], Dim]]:
    given = call.attributes
    window = given["kernel_size"]
    settings = (window, given["stride"] or window, given["padding"], given.get("dilation", [1]))
    formulas: list[Callable[[Dim], Dim]] = []
    for width, step, padding, gap in zip(*(per_axis(e, count) for e in settings), strict=True):
        reach = (width - 1) * gap + 1
        end = overhang(reach, step, padding) if given["ceil_mode"] else padding
        formulas.append(functools.partial(_positions, padding + end - reach, step))
    return formulas
