"""Decides which kernel serves each ATen op on the device."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pyxc.capture.core import torch_internals
from pyxc.capture.ops import (
    attention_dropout,
    autocast,
    composites,
    data_dependent,
    determinants,
    elementwise,
    factories,
    foreach,
    fused_adam,
    lapack,
    quantized,
    recurrent,
    sparse,
    sync_batch_norm,
)
from pyxc.capture.recording import allocation, fallback, transfers
from pyxc.capture.recording.recorder import Recorder
from pyxc.lower.aten import lowering_for, schemas
from pyxc.lower.aten.registry import aten
from pyxc.lower.aten.schemas import Overload

Kernel = Callable[..., Any]

# Their CPU kernels only rearrange sizes and strides.
_METADATA_OPS = (
    aten.as_strided.default,
    aten.view.default,
    aten._reshape_alias.default,
    aten.unfold.default,
    aten.view_as_real.default,
    aten.view_as_complex.default,
    aten.is_set_to.default,
    aten.set_.source_Storage,
    aten.set_.source_Storage_storage_offset,
    aten.set_.source_Tensor,
)

# PyTorch builds these from allocation, views and ops that we record, and touches no data itself.
_LEFT_TO_PYTORCH = frozenset(
    """
    empty_like empty_permuted new_empty new_empty_strided _new_zeros_with_same_feature_meta zeros
    ones full zeros_like ones_like full_like new_zeros new_ones new_full scalar_tensor rand randn
    randint rand_like randn_like randint_like _unsafe_view unsafe_split unsafe_split_with_sizes
    _reshape_copy lift lift_fresh_copy resize_as_ _resize_output_ is_same_size
    _has_same_storage_numel _assert_tensor_metadata is_pinned is_coalesced dense_dim sparse_dim
    stack repeat _convolution conv_tbc _pack_padded_sequence slice_backward select_backward
    diagonal_backward slice_scatter select_scatter diagonal_scatter as_strided_scatter diag_embed
    block_diag rot90 _chunk_cat dist allclose _unsafe_index_put _unsafe_masked_index
    _unsafe_masked_index_put_accumulate bartlett_window blackman_window hamming_window hann_window
    _is_all_true _is_any_true resize shallow_copy_data_ split_copy split_with_sizes_copy unbind_copy
    """.split()
)

_OWN_KERNELS: dict[Overload, Kernel] = {
    **attention_dropout.OWN_KERNELS,
    **recurrent.OWN_KERNELS,
    **data_dependent.KERNELS,
    **factories.KERNELS,
    **fused_adam.KERNELS,
    **quantized.KERNELS,
    **sparse.DENSE_KERNELS,
    **sync_batch_norm.KERNELS,
    aten.empty.memory_format: allocation.empty,
    aten.empty_strided.default: allocation.empty_strided,
    aten.resize_.default: allocation.resize_,
    aten.set_.default: allocation.set_to_nothing,
    **elementwise.KERNELS,
    aten.record_stream.default: lambda tensor, stream: None,
    aten._efficientzerotensor.default: torch.zeros,
    aten.copy_.default: transfers.copy_,
    aten._to_copy.default: transfers.to_copy,
    aten._local_scalar_dense.default: transfers.item,
    aten._amp_foreach_non_finite_check_and_unscale_.default: autocast.unscale_and_check,
    aten._amp_update_scale_.default: autocast.update_scale,
    # This calls the `out=` form, whose solution may have gaps, as the CPU's does.
    aten.linalg_lstsq.default: torch_internals.composite_kernel(aten.linalg_lstsq.default),
    **{op: determinants.kernel(op) for op in determinants.OPS},
    aten.histc.default: composites.histc,
    aten._chunk_cat.out: composites.chunk_cat_into,
    aten.native_batch_norm.default: composites.batch_norm,
    aten._native_batch_norm_legit.default: composites.batch_norm,
    aten._batch_norm_with_update.default: composites.batch_norm_with_update,
    # This keeps `TransformerEncoder` from packing a padded batch into a nested tensor.
    aten._nested_tensor_from_mask_left_aligned.default: lambda tensor, mask: False,
}

# These are composite above autograd, so they need a kernel there too.
_ABOVE_AUTOGRAD: dict[Overload, Kernel] = {
    aten.scaled_dot_product_attention.default: composites.attention,
    aten.linear.default: composites.linear,
    aten.layer_norm.default: composites.layer_norm,
    **recurrent.KERNELS,
    aten._thnn_fused_lstm_cell.default: composites.lstm_cell,
    aten._thnn_fused_gru_cell.default: composites.gru_cell,
    # This makes `Module.to` move each parameter in place, which keeps ties and optimizers.
    aten._has_compatible_shallow_copy_type.default: lambda tensor, other: (
        all(each.layout is torch.strided and not each.is_meta for each in (tensor, other))
        or (tensor.is_sparse and other.is_sparse and tensor.device == other.device)
    ),
}

# Kernels are unregistered when their library is freed, so the libraries are kept here.
_libraries: list[torch.library.Library] = []


def install() -> None:
    everything = torch.library.Library("_", "IMPL")
    by_namespace = {name: torch.library.Library(name, "IMPL") for name in schemas.NAMESPACES}
    _libraries.extend([everything, *by_namespace.values()])
    torch_internals.hide_from_dynamo(fallback.kernel)
    everything.fallback(fallback.kernel, "PrivateUse1")
    everything.fallback(sparse.refuse, "SparsePrivateUse1")
    everything.fallback(sparse.refuse_compressed, "SparseCsrPrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    by_key = {
        "PrivateUse1": ((op, lapack.for_large_matrices(op, each)) for op, each in _kernels()),
        "SparsePrivateUse1": sparse.kernels(),
        "SparseCsrPrivateUse1": sparse.compressed_kernels(),
        "AutogradPrivateUse1": _ABOVE_AUTOGRAD.items(),
        "AutocastPrivateUse1": autocast.kernels(),
    }
    for key, kernels in by_key.items():
        for op, kernel in kernels:
            torch_internals.hide_from_dynamo(kernel)
            by_namespace[op.namespace].impl(op, kernel, key)


def _kernels() -> Iterator[tuple[Overload, Kernel]]:
    special = (
        _OWN_KERNELS
        | _ABOVE_AUTOGRAD
        | {op: torch_internals.cpu_kernel(op) for op in _METADATA_OPS}
    )
    yield from special.items()
    for name in torch_internals.all_op_names():
        has = functools.partial(torch_internals.has_kernel, name)
        is_composite = has("CompositeExplicitAutograd") or has(
            "CompositeExplicitAutogradNonFunctional"
        )
        if not name.startswith("aten::") or not (is_composite or has("CPU")):
            continue
        op = schemas.overload_named(name.replace("::", "."))
        if op is None or op in special or _is_left_to_pytorch(op):
            continue
        if name.startswith("aten::_foreach_"):
            yield op, foreach.kernel_for(op)
        elif lowering := lowering_for(op):
            yield op, Recorder(op, lowering)
        elif is_composite and (has("CPU") or torch.Tag.view_copy not in op.tags):
            # PyTorch's composite kernel would decompose it, or dereference the fake data pointer.
            yield op, functools.partial(fallback.kernel, op)


def _is_left_to_pytorch(op: Overload) -> bool:
    is_view = op.is_view or torch.Tag.inplace_view in op.tags
    return is_view or schemas.qualified_name(op).removeprefix("aten::") in _LEFT_TO_PYTORCH
