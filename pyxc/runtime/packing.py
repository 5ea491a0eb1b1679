"""The values that programs compute from their parameters at load, such as packed weights.

Programs that compute the same value from the same buffers share one copy of it.
"""

import json
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from pyxc.runtime.buffers import Buffer
from pyxc.runtime.device import Device
from pyxc.support.weak import WeakValues


class Packed:
    def __init__(self, size: int, sources: Sequence[Buffer], device: Device) -> None:
        self.buffer, self.is_filled = device.new((size,), np.dtype(np.uint8), pooled=False), False
        # While they are held, they keep their identities and are not donated.
        self._sources = sources


_alive = WeakValues[Hashable, Packed]()


def packed_for(recipes: str, parameters: Sequence[Buffer], device: Device) -> list[Packed]:
    """`recipes` lists each value's digest, its size, and the parameters that it comes from."""
    found, seen = [], Counter[Hashable]()
    for digest, size, numbers in json.loads(recipes):
        sources = [parameters[number] for number in numbers]
        # Two parameters may be one buffer. Their values stay apart, or both would be added into.
        seen[value := (device, digest, *map(id, sources))] += 1
        key = value, seen[value]
        found.append(_alive.get(key) or _alive.setdefault(key, Packed(size, sources, device)))
    return found
