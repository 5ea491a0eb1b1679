"""A key-value cache of fixed size, in the forms that a module's state and a model each need."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import cache_utils
from transformers.cache_utils import Cache, CacheLayerMixin

from pyxc.errors import ExportError

_OF_ATTENTION = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class KeyValueCache(nn.Module):
    """Its tensors are buffers, so the first trace already knows them as state."""

    def __init__(self, sample: Cache, capacity: int) -> None:
        """`sample` is a cache that the model has filled, which shows each layer's shapes."""
        super().__init__()
        self.capacity = capacity
        self.position = nn.Buffer(torch.tensor(0))
        self.layers = nn.ModuleList(_Buffers(layer, capacity) for layer in sample.layers)
        if not any(each.numel() for each in self.layers.buffers()):
            raise ExportError("the model keeps no keys and values in the cache that it is given")

    def appending(self, count: int) -> Cache:
        """Takes the next `count` slots, and gives a cache through which the model fills them."""
        start = self.position.clone()
        self.position.add_(count)
        message = f"the context of {self.capacity} tokens has no room for these; reset the module"
        torch._assert_async(self.position <= self.capacity, message)
        slots = start + torch.arange(count)
        return Cache([_Layer(each, start, slots) for each in self.layers])

    def whole(self) -> Cache:
        """A cache to read, which claims to be full. `is_filled` masks the rest."""
        return Cache([_Layer(each, self.capacity) for each in self.layers])

    def is_filled(self) -> Tensor:
        return torch.arange(self.capacity) < self.position

    def assign(self, other: Cache) -> None:
        count = other.get_seq_length()
        self.position.fill_(count)
        for ours, theirs in zip(self.layers, other.layers, strict=True):
            for name, buffer in ours.named_buffers():
                buffer.copy_(F.pad(getattr(theirs, name), (0, 0, 0, self.capacity - count)))

    def clear(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()


def require_only_attention(cache: Cache) -> None:
    for number, layer in enumerate(cache.layers):
        if type(layer) not in (*_OF_ATTENTION, cache_utils.DummyLayer):
            raise ExportError(
                f"layer {number} of the model's cache is a {type(layer).__name__}, and only the "
                "keys and values of attention can be exported"
            )


class _Buffers(nn.Module):
    def __init__(self, sample: Any, capacity: int) -> None:
        super().__init__()
        for name in ("keys", "values"):
            # A layer that reads another's cache, or has no attention, holds nothing.
            held = getattr(sample, name, None)
            held = torch.empty(1, 0, 0, 0) if held is None else held
            self.register_buffer(name, held.new_zeros(1, held.shape[1], capacity, held.shape[3]))


class _Layer(CacheLayerMixin):  # type: ignore[misc]
    """Slot `i` always holds token `i`, so a sliding window is only a matter of the mask."""

    is_compileable = True
    is_sliding = False

    def __init__(self, buffers: Any, length: Tensor | int, slots: Tensor | None = None) -> None:
        self.keys, self.values, self.is_initialized = buffers.keys, buffers.values, True
        self._length, self._slots = length, slots

    def lazy_initialization(self, keys: Tensor, values: Tensor) -> None:
        """The buffers exist already."""

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys.index_copy_(2, self._slots, keys)
        self.values.index_copy_(2, self._slots, values)
        return self.keys, self.values

    def get_seq_length(self) -> Tensor | int:
        return self._length

    def get_max_length(self) -> int:
        return int(self.keys.shape[2])

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_length(), 0
