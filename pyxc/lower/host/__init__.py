"""The host code of a straight-line program, in IREE's `stream` dialect with its memory planned.

IREE can plan it too, from `pyxc.lower.stablehlo`'s form. Its passes then take time that grows with
the square of the program's size, which is most of the compile of a large training step.
"""

from pyxc.lower.host.archived import can_plan, emit_archived
from pyxc.lower.host.bound import emit_commands
from pyxc.lower.host.commands import is_straight_line

__all__ = ["can_plan", "emit_archived", "emit_commands", "is_straight_line"]
