"""Kernels for ops whose result's size depends on data.

Each reads back that size alone, and then calls ops whose sizes are known.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyxc.capture.core import arguments, layouts, probe
from pyxc.capture.core.state import lock
from pyxc.capture.core.storage import is_on_device, storage_of
from pyxc.capture.recording import allocation
from pyxc.capture.recording.fallback import fall_back
from pyxc.capture.recording.recorder import Recorder
from pyxc.ir.dtypes import Kind
from pyxc.lower.aten import schemas
from pyxc.lower.aten.promotion import IR_DTYPES
from pyxc.lower.aten.registry import aten, required_lowering
from pyxc.lower.aten.schemas import Overload

Kernel = Callable[..., Any]
Indices = Sequence[Tensor | None]

_MASK_DTYPES = (torch.bool, torch.uint8)


def _kernel(op: Overload, compute: Kernel, is_valid: Callable[..., bool] | None = None) -> Kernel:
    """A kernel for `op` or its `out=` form. Calls that may be invalid fall back to the CPU."""
    functional = schemas.functional_form(op)
    count = len(schemas.arguments(functional))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        values = schemas.in_order(op, args, kwargs)
        arguments.require_one_device(op, values)
        given, outs = values[:count], values[count:]
        is_compiled = all(
            is_on_device(x) and x.dtype in IR_DTYPES for x in arguments.tensors_in(given)
        )
        if is_compiled and (is_valid is None or is_valid(*given)):
            result = compute(*given)
            if not outs:
                return result
            if outs[0].dtype is result.dtype and _stands_alone(outs[0], given):
                if outs[0].shape != result.shape:
                    allocation.resize(outs[0], result.shape, result.stride())
                return outs[0].copy_(result)
        with lock:
            probe.infer_outputs(op, values, 0)
            return fall_back(op, values, "its arguments have no compiled form")

    return kernel


def _stands_alone(out: Tensor, given: Sequence[Any]) -> bool:
    is_shared = any(storage_of(x) is storage_of(out) for x in arguments.tensors_in(given))
    return not is_shared and layouts.is_dense(out.shape, out.stride())


def _places(mask: Tensor) -> Tensor:
    return torch.nonzero_static(mask, size=int(mask.count_nonzero()) if mask.numel() else 0)


def _nonzero(x: Tensor) -> Tensor:
    # The CPU's result lies in memory column by column.
    return _places(x).t().contiguous().t()


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.take(_places(mask.flatten()).flatten())


def _repeat_interleave(repeats: Tensor, total: int | None) -> Tensor:
    if not len(repeats):
        return repeats.clone()
    ends = repeats.cumsum(0)
    torch._assert_async((repeats >= 0).all(), "repeats can not be negative")
    if total is None:
        total = int(ends[-1])
    else:
        torch._assert_async(ends[-1] == total, "output_size is not the sum of the repeats")
    marks = ends.new_zeros(total + 1).index_add_(0, ends.clamp(0, total), torch.ones_like(ends))
    return marks[:-1].cumsum(0, dtype=repeats.dtype)


def _are_repeats(repeats: Tensor, total: int | None) -> bool:
    return repeats.dim() == 1 and repeats.dtype in (torch.int32, torch.int64) and (total or 0) >= 0


def _bincount(x: Tensor, weights: Tensor | None, least: int) -> Tensor:
    if not len(x):
        return x.new_zeros(least, dtype=torch.int64)
    torch._assert_async((x >= 0).all(), "bincount takes only integers that are not negative")
    size = max(int(x.max()) + 1, least)
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype is not torch.float32:
        weights = weights.double()
    return weights.new_zeros(size).index_add_(0, x.long(), weights)


def _can_count(x: Tensor, weights: Tensor | None, least: int) -> bool:
    are_integers = IR_DTYPES[x.dtype].kind is Kind.INTEGER
    fits = weights is None or (weights.shape == x.shape and not weights.is_complex())
    return x.dim() == 1 and are_integers and fits and least >= 0


def runs(rows: Tensor, order: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """A row from each run of equal rows, each row's run, and the runs' lengths, in that `order`."""
    count = len(rows)
    if order is not None:
        rows = rows.index_select(0, order)
    starts = rows.new_ones(count, dtype=torch.bool)
    differs = rows[1:] != rows[:-1]
    starts[1:] = differs.flatten(1).any(1) if rows.dim() > 1 else differs
    firsts, numbers = _places(starts).flatten(), starts.cumsum(0) - 1
    lengths = torch.cat([firsts[1:], firsts.new_full([1], count)]) - firsts
    if order is not None:
        numbers = numbers.index_copy(0, order, numbers)
    return rows.index_select(0, firsts), numbers, lengths


def _lexicographic_order(matrix: Tensor) -> Tensor:
    """Sorts rows by replacing each column by its ranks, and joining pairs until one is left."""
    while matrix.shape[1] > 1:
        values, order = matrix.sort(0)
        steps = torch.cat([torch.zeros_like(order[:1]), values[1:] != values[:-1]])
        ranks = order.scatter(0, order, steps.cumsum(0))
        ranks = torch.constant_pad_nd(ranks, [0, ranks.shape[1] % 2])
        matrix = ranks[:, 0::2] * len(ranks) + ranks[:, 1::2]
    return matrix[:, 0].argsort(stable=True)


def _unique_elements(x: Tensor, inverse: bool, counts: bool, sort: bool) -> tuple[Tensor, ...]:
    flat = x.flatten()
    if len(flat):
        values, numbers, lengths = runs(flat, flat.argsort(stable=True) if sort else None)
    else:
        values, numbers, lengths = (
            x.new_empty(0, dtype=t) for t in (x.dtype, torch.int64, torch.int64)
        )
    return (
        values,
        numbers.view(x.shape) if inverse else numbers.new_empty(0),
        lengths if counts else lengths.new_empty(0),
    )


def _unique_slices(x: Tensor, dim: int, sort: bool) -> tuple[Tensor, ...]:
    if not x.numel():
        # An empty input has no data to read, so the probe gives the exact results and errors.
        stand_ins = probe.infer_outputs(
            aten.unique_dim_consecutive.default, [x, dim, True, True], 0
        )
        return tuple(x.new_empty(e.shape, dtype=e.dtype) for e in stand_ins if e is not None)
    rows = x.movedim(dim, 0)
    order = _lexicographic_order(rows.reshape(len(rows), -1)) if sort else None
    values, numbers, lengths = runs(rows, order)
    return values.movedim(0, dim), numbers, lengths


def _unique_consecutive(x: Tensor, inverse: bool, counts: bool, dim: int | None) -> Any:
    if dim is None or (dim == 0 and x.dim() == 1):
        return _unique_elements(x, inverse, counts, sort=False)
    return aten.unique_dim_consecutive(x, dim, inverse, counts)


def _has_axis(x: Tensor, dim: int, *options: object) -> bool:
    return -x.dim() <= dim < x.dim()


def _without_masks(x: Tensor, indices: Indices) -> list[Tensor | None]:
    """The same choice of elements, with a vector of integers for each axis of each mask."""
    expanded: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in _MASK_DTYPES or not index.dim():
            expanded.append(index)
            continue
        if index.dtype is torch.uint8:
            warnings.warn(
                "indexing with dtype torch.uint8 is deprecated; use torch.bool", stacklevel=1
            )
        if index.shape != x.shape[len(expanded) : len(expanded) + index.dim()]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(x.shape)} at index {len(expanded)}"
            )
        expanded += (_places(index) if is_on_device(index) else index.nonzero()).unbind(1)
    return expanded


def _is_masked_fill(
    x: Tensor, indices: Indices, values: Tensor | None = None, accumulate: bool = False
) -> bool:
    """Whether the call sets one value under one mask, for which no size is needed."""
    *skipped, mask = indices
    if mask is None or mask.dtype is not torch.bool or any(each is not None for each in skipped):
        return False
    fits = mask.shape == x.shape[len(skipped) :][: mask.dim()]
    return fits and values is not None and values.dim() == 0 and not accumulate


def _taking_masks(op: Overload) -> Kernel:
    record = Recorder(op, required_lowering(op))

    def kernel(x: Tensor, indices: Indices, *args: Any, **kwargs: Any) -> Any:
        has_mask = any(each is not None and each.dtype in _MASK_DTYPES for each in indices)
        if has_mask and not _is_masked_fill(x, indices, *args[:2]):
            indices = _without_masks(x, indices)
        return record(x, indices, *args, **kwargs)

    return kernel


_record_segments = Recorder(
    aten.segment_reduce.default, required_lowering(aten.segment_reduce.default)
)


def _segment_reduce(data: Tensor, how: str, **options: Any) -> Any:
    """Checks the lengths here, since the probe's zero-filled inputs would fail PyTorch's check."""
    result = _record_segments(data, how, **options | {"unsafe": True})
    lengths = options.get("lengths")
    if lengths is not None and options.get("offsets") is None and not options.get("unsafe"):
        fits = (lengths.sum(-1) == data.shape[lengths.dim() - 1]).all()
        torch._assert_async(fits, "segment_reduce: the lengths do not sum to the size of the axis")
    return result


def _equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool((x == y).all())


_COMPUTED: list[tuple[Any, ...]] = [
    (aten.nonzero.default, _nonzero),
    (aten.nonzero.out, _nonzero),
    (aten.masked_select.default, _masked_select, lambda x, mask: mask.dtype is torch.bool),
    (aten.masked_select.out, _masked_select, lambda x, mask: mask.dtype is torch.bool),
    (aten.repeat_interleave.Tensor, _repeat_interleave, _are_repeats),
    (aten.bincount.default, _bincount, _can_count),
    (aten._unique.default, lambda x, _, inverse: _unique_elements(x, inverse, False, True)[:2]),
    (
        aten._unique2.default,
        lambda x, _, inverse, counts: _unique_elements(x, inverse, counts, True),
    ),
    (aten.unique_consecutive.default, _unique_consecutive),
    (aten.unique_dim.default, lambda x, dim, *_: _unique_slices(x, dim, True), _has_axis),
    (
        aten.unique_dim_consecutive.default,
        lambda x, dim, *_: _unique_slices(x, dim, False),
        _has_axis,
    ),
    (aten.equal.default, _equal),
]
_INDEXED = (
    aten.index.Tensor,
    aten.index.Tensor_out,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl.default,
    aten._index_put_impl_.default,
)

KERNELS: dict[Overload, Kernel] = {
    **{op: _kernel(op, *how) for op, *how in _COMPUTED},
    **{op: _taking_masks(op) for op in _INDEXED},
    aten.segment_reduce.default: _segment_reduce,
}
