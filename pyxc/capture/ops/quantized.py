"""Kernels for the ops of quantized models."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pyxc.capture.core import torch_internals
from pyxc.capture.recording.operands import treat_as_weight
from pyxc.capture.recording.recorder import Recorder
from pyxc.lower.aten import lowering_for, schemas
from pyxc.lower.aten.registry import aten
from pyxc.lower.aten.schemas import Overload, quantized_ops

_INT8_MATMUL = aten._weight_int8pack_mm.default
_INT8_ALIGNMENT = 16
# Where each op takes the scales and zero points of a weight, which are as constant as it is.
SCALE_POSITIONS = {
    quantized_ops.quantize_per_channel.default: slice(1, 3),
    quantized_ops.dequantize_per_channel.default: slice(1, 3),
    _INT8_MATMUL: slice(2, 3),
}


def _noting_scales(record: Recorder, positions: slice, *args: Any, **kwargs: Any) -> Any:
    for each in args[positions]:
        if each is not None:
            treat_as_weight(each)
    return record(*args, **kwargs)


def _kernels() -> Iterator[tuple[Overload, Callable[..., Any]]]:
    names = (n for n in torch_internals.all_op_names() if n.startswith("quantized_decomposed::"))
    for op in {*(schemas.overload_named(n.replace("::", ".")) for n in names), *SCALE_POSITIONS}:
        if op and (lowering := lowering_for(op)):
            record, positions = Recorder(op, lowering), SCALE_POSITIONS.get(op)
            yield op, functools.partial(_noting_scales, record, positions) if positions else record


def _int8_matmul(
    record: Callable[..., Any], x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor
) -> Any:
    """The CPU's kernel, which a replay would call, crashes on rows that are not aligned."""
    lengths = (*x.shape[-1:], x.storage_offset(), codes.storage_offset())
    if any(each % _INT8_ALIGNMENT for each in lengths) and codes.dtype is torch.int8:
        treat_as_weight(scales)
        return (torch.mm(x.float(), codes.float().t()) * scales.float()).to(x.dtype)
    return record(x, codes, scales)


KERNELS = dict(_kernels())
KERNELS[_INT8_MATMUL] = functools.partial(_int8_matmul, KERNELS[_INT8_MATMUL])
