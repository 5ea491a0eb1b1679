"""The host code of a straight-line program, in IREE's `stream` dialect with its memory planned.

IREE can plan it too, from `pyxc.lower.stablehlo`'s form. Its passes then take time that grows with
the square of the program's size, which is most of the compile of a large training step.
"""

from pyxc.lower.host.commands import is_straight_line
from pyxc.lower.host.module import emit_commands

__all__ = ["emit_commands", "is_straight_line"]
