"""Writes `flex_attention` out as ATen calls, in which a later pass finds attention again."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyxc.capture.core import torch_internals, tracing_internals
from pyxc.ir import ops

# The block size of the mask that PyTorch makes for a call without one.
_WITHOUT_BLOCKS = 1 << 30
_BITS = 64


def inline_flex_attention(module: torch.fx.GraphModule) -> None:
    """Dynamo's graph gets a call that AOTAutograd traces through."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            calls = [x for x in each.graph.nodes if str(x.target) == "flex_attention"]
            for node in (x for x in calls if x.op == "call_function"):
                node.target = _written_out
                each.recompile()


def _written_out(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Any, mask: Any, *args: Any, **kwargs: Any
) -> tuple[Tensor, ...]:
    mask = (*mask[:-1], _with_block_lists(mask, key))
    given = (query, key, value, score_mod, mask, *args)
    result, *statistics = tracing_internals.dense_flex_attention(*given, **kwargs)
    # The result lies in memory as the query does.
    _, strides, _ = torch_internals.example_layout(query)
    order = sorted(range(query.dim()), key=lambda axis: -(strides[axis] or math.inf))
    return result.permute(order).contiguous().permute(ops.inverse_order(order)), *statistics


def _with_block_lists(mask: Any, key: Tensor) -> Callable[..., Tensor]:
    """The `mask_mod` of a flattened `BlockMask`, and its lists of partial and of full blocks.

    Inductor obeys the lists, and PyTorch's dense formula does not. Each query gets its list as a
    bit set, and each key its block's bit, so that the kernel can test them with no stored mask.
    """
    *_, height, width, mask_mod = mask
    if width == _WITHOUT_BLOCKS:
        return mask_mod  # type: ignore[no-any-return]
    words = range(-(-key.shape[-2] // (width * _BITS)))
    partial, full = (_bit_sets(mask[at], mask[at + 1], words) for at in (2, 4))

    def masked(batch: Tensor, head: Tensor, row: Tensor, column: Tensor, *buffers: Any) -> Tensor:
        def is_in(sets: list[Tensor]) -> Tensor:
            sizes = zip((batch, head), sets[0].shape, strict=False)
            place = (*(0 if size == 1 else index for index, size in sizes), row // height)
            common = (sets[word][place] & _bit(column // width, word) for word in words)
            return functools.reduce(torch.bitwise_or, common) != 0

        is_seen: Tensor = is_in(partial) & mask_mod(batch, head, row, column, *buffers)
        return is_seen | is_in(full) if full else is_seen

    return masked


def _bit_sets(counts: Tensor | None, blocks: Tensor, words: range) -> list[Tensor]:
    """Each word of the set of blocks that a row lists, as `[batch, heads, rows]`."""
    if counts is None:
        return []
    is_listed = torch.arange(blocks.shape[-1]) < counts[..., None]
    sets = ((_bit(blocks, word) * is_listed).sum(-1) for word in words)
    return [each[(None,) * (3 - each.dim())] for each in sets]


def _bit(block: Tensor, word: int) -> Tensor:
    return (block // _BITS == word).long() << (block % _BITS).long()
