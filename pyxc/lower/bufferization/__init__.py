"""Decides which kernels write in place, and which outputs may take over a donated input's memory.

IREE is told of each decision, and is left none to make: every buffer that is updated in place has
one owner, and every earlier reader of it is a data dependency of the write.
"""

from pyxc.lower.bufferization.donation import (
    donations_of,
    drop_donations,
    guard_donations,
    is_worth_donating,
)
from pyxc.lower.bufferization.in_place import bufferize

__all__ = ["bufferize", "donations_of", "drop_donations", "guard_donations", "is_worth_donating"]
