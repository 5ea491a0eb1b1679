"""Where a step ends if the user does not say: after an optimizer's step, or at a cap.

The cut comes at the next call on the device, so that gradients which are dropped before then need
not be stored.
"""

from collections import Counter

from pyxc.capture.core import callers
from pyxc.capture.core.nodes import Call
from pyxc.support.weak import WeakSet

MAX_CALLS = 16384
# Pending work keeps its inputs alive.
MAX_UPLOADED_BYTES = 1 << 30


class _Step:
    def __init__(self) -> None:
        # The user's line that ended the step, if one has.
        self.ended_at: str | None = None
        self._calls: list[Call] = []
        self._ops = self._uploaded = 0
        # A cut at a fixed count would fall at another place in each turn of a loop. So from half
        # the cap on, a step ends after a call that was rare in an earlier one that met the cap.
        self._landmarks = WeakSet[Call]()

    def begin(self) -> None:
        self.ended_at = None
        self._calls = []
        self._ops = self._uploaded = 0

    def end(self) -> None:
        if self._calls:
            self.ended_at = callers.line()

    def note_upload(self, size: int) -> None:
        if self._calls:
            self._uploaded += size

    def note_call(self, call: Call, ops: int = 1) -> None:
        self._calls.append(call)
        self._ops = ops = self._ops + ops
        if 2 * ops < MAX_CALLS and 2 * self._uploaded < MAX_UPLOADED_BYTES:
            return
        if ops >= MAX_CALLS or self._uploaded >= MAX_UPLOADED_BYTES:
            counts = Counter(self._calls)
            # Set-up work comes first, and never recurs.
            self._landmarks.add(min(self._calls[len(self._calls) // 2 :], key=counts.__getitem__))
            self.end()
        elif call in self._landmarks:
            self.end()


step = _Step()
