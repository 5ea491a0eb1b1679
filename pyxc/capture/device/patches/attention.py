"""`flex_attention`, and attention on jagged tensors, which each know a fixed list of devices."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
import wrapt
from torch.nested._internal import nested_tensor, ops, sdpa
from torch.nn import functional as F

from pyxc.capture.core.storage import NAME

_Original = Callable[..., Any]


def serve_flex_attention(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module, "_validate_device", _validate_device)


def serve_jagged_tensors() -> None:
    wrapt.wrap_function_wrapper(ops, "jagged_scaled_dot_product_attention", _on_jagged)


def _validate_device(original: _Original, _: object, args: Sequence[Any], kwargs: Any) -> None:
    if args[0].device.type != NAME:
        original(*args, **kwargs)


def _on_jagged(original: _Original, _: object, args: Sequence[Any], kwargs: Any) -> Any:
    return _jagged_attention(original, *args, **kwargs)


def _jagged_attention(
    original: _Original, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any
) -> Any:
    """Takes one sequence at a time. PyTorch's own way needs strided nested tensors."""
    is_usual = query.is_nested and query.dim() == 4 and query._ragged_idx == 2
    if query.device.type != NAME or not is_usual or query.lengths() is not None:
        return original(query, key, value, *args, **kwargs)
    query, key, value, _ = sdpa._autocast(query, key, value, None)
    sdpa._validate_sdpa_input(query, key, value, next(iter(args), kwargs.get("attn_mask")))
    results = [
        F.scaled_dot_product_attention(*(x[None] for x in each), *args, **kwargs)[0].transpose(0, 1)
        for each in zip(query.unbind(), key.unbind(), value.unbind(), strict=True)
    ]
    bounds = {"min_seqlen": query._maybe_min_seqlen, "max_seqlen": query._maybe_max_seqlen}
    jagged: Any = nested_tensor.nested_view_from_values_offsets
    return jagged(torch.cat(results), query.offsets(), **bounds).transpose(1, 2)
