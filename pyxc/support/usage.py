"""How much memory the device's tensors and their programs take, for PyTorch's statistics."""

from pyxc.support.interrupts import uninterrupted


class Usage:
    """In bytes. `temporaries` is the most that a run has needed since results were last stored."""

    def __init__(self) -> None:
        self.allocated = self.peak = self.temporaries = 0

    def note_temporaries(self, size: int) -> None:
        self.temporaries = max(self.temporaries, size)

    def note_peak(self) -> None:
        """Call it while a run's inputs and its results both count."""
        self.peak, self.temporaries = max(self.peak, self.allocated + self.temporaries), 0


usage = Usage()


class Charge:
    """Its bytes count as allocated for as long as it lives."""

    __slots__ = ("_size", "_usage")

    @uninterrupted
    def __init__(self, size: int) -> None:
        # An attribute, because at exit it may be finalized after the module's globals.
        self._size, self._usage = size, usage
        usage.allocated += size

    @uninterrupted
    def __del__(self) -> None:
        self._usage.allocated -= self._size
