"""A bundle's weights file: the weights, the graphs' constants, and the state's first values."""

from collections.abc import Iterable, Iterator

import numpy as np

from pyxc.lower.bufferization.assignment import ALIGNMENT

_MAGIC = b"pyxc weights\n"
_CHECKSUM_PIECE = 1 << 22


class Weights:
    def __init__(self) -> None:
        self._pieces: list[bytes | memoryview] = []
        self._offsets: dict[str | bytes, int] = {}
        self.size = 0
        self.add(_MAGIC, _MAGIC)

    def add(self, key: str | bytes, data: bytes | memoryview) -> int:
        """Returns the data's offset. What has the same key is stored once."""
        if key not in self._offsets:
            self._offsets[key], whole = self.size, len(data) // ALIGNMENT * ALIGNMENT
            rest = bytes(data[whole:])
            self._pieces += [data[:whole], rest + bytes(-len(rest) % ALIGNMENT)]
            self.size += whole + len(self._pieces[-1])
        return self._offsets[key]

    def chunks(self) -> Iterator[bytes | memoryview]:
        return iter(self._pieces)


def checksum_of(pieces: Iterable[bytes | memoryview]) -> tuple[int, int]:
    """Fletcher's sums over 32-bit words, which a runtime checks as fast as it can read them."""
    total = running = 0
    for piece in pieces:
        for start in range(0, len(piece), _CHECKSUM_PIECE):
            words = np.frombuffer(piece[start : start + _CHECKSUM_PIECE], "<u4")
            sums = np.cumsum(words, dtype=np.uint32)
            running += total * len(words) + int(sums.sum(dtype=np.uint32))
            total += int(sums[-1])
    return total % 2**32, running % 2**32
