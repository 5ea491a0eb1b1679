"""A key-value cache of fixed size, in the form that a module's state and a model each need."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, CacheLayerMixin


class KeyValueCache(nn.Module):
    """Its tensors are buffers, so the first trace already knows them as state."""

    position: Tensor

    def __init__(self, sample: Cache, capacity: int) -> None:
        """`sample` is a cache that the model has filled, which shows each layer's shapes."""
        super().__init__()
        self.capacity = capacity
        self.position = nn.Buffer(torch.tensor(0))
        self.layers = nn.ModuleList(_Buffers(layer, capacity) for layer in sample.layers)

    def appending(self, count: int) -> Cache:
        """Takes the next `count` slots, and gives a cache that the model fills them through."""
        start = self.position.clone()
        self.position += count
        message = f"the context of {self.capacity} tokens has no room for these; reset the module"
        torch._assert_async(self.position <= self.capacity, message)
        slots = start + torch.arange(count)
        return Cache([_Layer(each, start, slots) for each in self.layers])


class _Buffers(nn.Module):
    def __init__(self, sample: Any, capacity: int) -> None:
        super().__init__()
        self.keys, self.values = (
            nn.Buffer(x.new_zeros(1, x.shape[1], capacity, x.shape[3]))
            for x in (sample.keys, sample.values)
        )


class _Layer(CacheLayerMixin):  # type: ignore[misc]
    """Slot `i` always holds token `i`, so a sliding window is only a matter of the mask."""

    is_compileable = True
    is_sliding = False
    keys: Tensor
    values: Tensor

    def __init__(self, buffers: Any, start: Tensor, slots: Tensor) -> None:
        self.keys, self.values, self.is_initialized = buffers.keys, buffers.values, True
        self._start, self._slots = start, slots

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """The buffers exist already."""

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys.index_copy_(2, self._slots, keys)
        self.values.index_copy_(2, self._slots, values)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._start

    def get_max_length(self) -> int:
        return self.keys.shape[2]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_length(), 0
