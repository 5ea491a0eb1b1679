"""Sparse COO tensors. Each is PyTorch's own, and its indices and values are device tensors.

What sparse gradients and products need is computed with dense ops. The rest falls back.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from pyxc.capture.core import arguments, torch_internals
from pyxc.capture.ops import data_dependent
from pyxc.capture.recording import allocation, fallback
from pyxc.capture.recording.recorder import Recorder
from pyxc.errors import Unsupported
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import aten, required_lowering
from pyxc.lower.aten.schemas import Overload

Kernel = Callable[..., Any]

# PyTorch's kernels for these only keep the books, or call dense ops on the indices and values.
_LEFT_TO_PYTORCH = frozenset(
    """
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors empty empty_like zeros
    _indices _values indices values _nnz _dimI _dimV sparse_dim dense_dim is_coalesced _coalesced
    is_pinned sparse_resize sparse_resize_and_clear resize_as_sparse zero clone copy
    copy_sparse_to_sparse _to_dense _sparse_broadcast_to permute unsqueeze view_as_real
    view_as_complex sum any pow norm native_norm mv abs asin asinh atan atanh ceil conj_physical
    deg2rad erf erfinv expm1 floor frac isinf isnan isneginf isposinf log1p nan_to_num neg rad2deg
    relu round sgn sign signbit sin sinh sqrt tan tanh trunc
    """.split()
)


def kernels() -> Iterator[tuple[Overload, Kernel]]:
    """A kernel for each op that takes sparse tensors on the CPU."""
    for op in _ops_for("SparseCPU"):
        if op in _COMPUTED:
            yield op, functools.partial(_compute, op, _COMPUTED[op])
        elif schemas.qualified_name(op).removeprefix("aten::").rstrip("_") in _LEFT_TO_PYTORCH:
            yield op, torch_internals.cpu_kernel(op, "SparseCPU")
        else:
            yield op, functools.partial(_fall_back, op)


def refuse(op: Overload, *args: Any, **kwargs: Any) -> None:
    raise Unsupported(
        f"{op} takes no sparse tensor on the pyxc device; call to_dense() first, "
        "or give the embedding sparse=False"
    )


def refuse_compressed(*args: Any, **kwargs: Any) -> None:
    raise Unsupported(allocation.LAYOUTS_HELD)


def compressed_kernels() -> Iterator[tuple[Overload, Kernel]]:
    """PyTorch's default kernels would move a CSR tensor, and then say that it is not one."""
    for op in {aten._to_copy.default, *_ops_for("SparseCsrCPU")}:
        yield op, refuse_compressed


def _ops_for(key: str) -> Iterator[Overload]:
    for name in torch_internals.all_op_names():
        is_served = name.startswith("aten::") and torch_internals.has_kernel(name, key)
        if is_served and (op := schemas.overload_named(name.replace("::", "."))):
            yield op


def _compute(op: Overload, formula: Kernel, *args: Any, **kwargs: Any) -> Any:
    """A formula returns None for a call that it does not serve, and so for any bad one."""
    arguments.require_one_device(op, schemas.in_order(op, args, kwargs))
    result = formula(*args, **kwargs)
    return _fall_back(op, *args, **kwargs) if result is None else result


def _fall_back(op: Overload, *args: Any, **kwargs: Any) -> Any:
    values = schemas.in_order(op, args, kwargs)
    arguments.require_one_device(op, values)
    fallback.note(schemas.qualified_name(op), "it has no lowering for these sparse operands")
    written = arguments.written_tensors(op, values)
    with torch_internals.plain_cpu():
        copies = {id(each): each.cpu().clone() for each in arguments.tensors_in(values)}
        on_cpu = arguments.moved_to_cpu(lambda each: copies[id(each)], values)
        results = arguments.call(op, on_cpu)
        if not written:
            return arguments.map_tensors(fallback.upload, results)
        (target,) = written
        return (
            target.copy_(results)
            if target.is_sparse
            else target.resize_(results.shape).copy_(results)
        )


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    return aten._indices(x), aten._values(x)


def _coo(indices: Tensor, values: Tensor, shape: Any, is_coalesced: bool) -> Tensor:
    options = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": values.device}
    made: Tensor = aten._sparse_coo_tensor_with_dims_and_tensors(
        len(indices), values.dim() - 1, shape, indices, values, **options, is_coalesced=is_coalesced
    )
    return made


def _coalesce(x: Tensor) -> Tensor:
    indices, values = _parts(x)
    if x.is_coalesced() or len(values) < 2:
        return _coo(indices.clone(), values.clone(), x.shape, True)
    places = indices.new_zeros(len(values))
    for size, row in zip(x.shape, indices, strict=False):
        places = places * size + row
    distinct, numbers, _ = data_dependent.runs(indices.t(), places.argsort(stable=True))
    sums = values.new_zeros(len(distinct), *values.shape[1:]).index_add_(0, numbers, values)
    return _coo(distinct.t().contiguous(), sums, x.shape, True)


def _are_alike(x: Any, y: Any) -> bool:
    """Whether `y` is sparse with an index for `x`, and neither needs broadcasting or promotion."""
    are_tensors = isinstance(x, Tensor) and isinstance(y, Tensor)
    return (
        are_tensors
        and y.is_sparse
        and (x.shape, x.dtype) == (y.shape, y.dtype)
        and bool(y.sparse_dim())
    )


def _add(x: Any, y: Any, alpha: Any = 1, *, sign: int = 1, in_place: bool = False) -> Any:
    if not _are_alike(x, y) or isinstance(alpha, complex):
        return None
    if not x.is_floating_point() and (type(alpha), sign * alpha) != (int, 1):
        return None
    indices, values = _parts(y)
    values = values if sign * alpha == 1 else values * (sign * alpha)
    if not x.is_sparse:
        return (x if in_place else x.clone()).index_put_(tuple(indices), values, accumulate=True)
    if x.sparse_dim() != y.sparse_dim():
        return None
    old_indices, old_values = _parts(x)
    total = _coo(
        torch.cat([old_indices, indices], 1), torch.cat([old_values, values]), x.shape, False
    )
    # As on the CPU, coalesced operands give a coalesced sum. Repeated sums must not grow for ever.
    are_coalesced = all(each.is_coalesced() or not aten._nnz(each) for each in (x, y))
    if are_coalesced or len(old_values) + len(values) > x.numel():
        total = _coalesce(total)
    return x.copy_(total) if in_place else total


def _scale(x: Any, factor: Any, *, by: Kernel, in_place: bool = False) -> Any:
    is_number = not isinstance(factor, Tensor) or not (factor.dim() or factor.is_sparse)
    if not (is_number and isinstance(x, Tensor) and x.is_sparse and x.is_floating_point()):
        return None
    if torch.result_type(x, factor) is not x.dtype or not x.dim():
        return None
    indices, values = _parts(x)
    # Tensors may share their values. As on the CPU, `div_` writes to those, and `mul_` does not.
    if in_place and by is torch.div:
        values.div_(factor)
        return x
    scaled = _coo(indices.clone(), by(values, factor), x.shape, x.is_coalesced())
    return x.copy_(scaled) if in_place else scaled


def _mul(x: Any, y: Any, *, out: Tensor | None = None) -> Any:
    """The number may come first. With `out`, this is how PyTorch writes `x.mul_(number)`."""
    x, y = (x, y) if isinstance(x, Tensor) and x.is_sparse else (y, x)
    return _scale(x, y, by=torch.mul, in_place=out is x) if out is None or out is x else None


def _sparse_mask(x: Tensor, mask: Tensor) -> Any:
    if x.is_sparse or not _are_alike(x, mask):
        return None
    indices, _ = _parts(mask)
    return _coo(indices.clone(), x[tuple(indices)], x.shape, mask.is_coalesced())


def _mm(x: Tensor, y: Tensor) -> Any:
    """A sparse matrix times a dense one."""
    are_matrices = x.is_sparse and not y.is_sparse and x.sparse_dim() == x.dim() == y.dim() == 2
    if not (are_matrices and x.shape[1] == len(y) and x.dtype is y.dtype and x.is_floating_point()):
        return None
    (rows, columns), values = _parts(x)
    terms = values[:, None] * y.index_select(0, columns)
    return terms.new_zeros(len(x), y.shape[1]).index_add_(0, rows, terms)


def _addmm(bias: Tensor, x: Tensor, y: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    shape = (*x.shape[:1], *y.shape[1:])
    fits = not bias.is_sparse and bias.shape in (shape, shape[1:], ()) and bias.dtype is y.dtype
    if not fits or isinstance(alpha + beta, complex) or (product := _mm(x, y)) is None:
        return None
    product = product if alpha == 1 else product * alpha
    return product.add_(bias, alpha=beta) if beta else product


_COMPUTED: dict[Overload, Kernel] = {
    aten._coalesce.default: _coalesce,
    aten.add.Tensor: _add,
    aten.add_.Tensor: functools.partial(_add, in_place=True),
    aten.sub.Tensor: functools.partial(_add, sign=-1),
    aten.sub_.Tensor: functools.partial(_add, sign=-1, in_place=True),
    aten.mul.Tensor: _mul,
    aten.mul_.Tensor: functools.partial(_scale, by=torch.mul, in_place=True),
    aten.mul.out: _mul,
    aten.div.Tensor: functools.partial(_scale, by=torch.div),
    aten.div_.Tensor: functools.partial(_scale, by=torch.div, in_place=True),
    aten.sparse_mask.default: _sparse_mask,
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
}

_BAG_BACKWARD = aten._embedding_bag_backward.default
_dense_bag_backward = Recorder(_BAG_BACKWARD, required_lowering(_BAG_BACKWARD))
# With `sparse`, this calls other ops and touches no data.
_sparse_bag_backward = torch_internals.cpu_kernel(_BAG_BACKWARD)


def _bag_backward(*args: Any, **kwargs: Any) -> Any:
    is_sparse = args[schemas.argument_names(_BAG_BACKWARD).index("sparse")]
    return (_sparse_bag_backward if is_sparse else _dense_bag_backward)(*args, **kwargs)


# These take dense tensors.
DENSE_KERNELS: dict[Overload, Kernel] = {_BAG_BACKWARD: _bag_backward}
