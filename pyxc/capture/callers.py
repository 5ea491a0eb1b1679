"""Finding the user's line: the nearest frame that is neither pyxc's nor PyTorch's."""

import sys
import warnings
from types import FrameType

_LIBRARIES = ("pyxc", "torch", "contextlib", "functools", "copy")


def _nearest() -> tuple[FrameType, int]:
    """The frame, and how far it lies above the caller of this function."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def line() -> str:
    frame, _ = _nearest()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=_nearest()[1] + 1)
