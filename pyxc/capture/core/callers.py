"""Telling the user's code from pyxc's and PyTorch's, for lines, warnings and interrupts."""

import os
import sys
import traceback
import warnings
from types import FrameType

import torch

from pyxc.capture.core import torch_internals
from pyxc.support import interrupts

_PASSED_THROUGH = ("pyxc", "torch", "contextlib", "functools", "copy")
# The code that FX and AOTAutograd generate belongs to no package.
_GENERATED = ("<eval_with_key>", os.path.join(os.path.dirname(torch.__file__), ""))
_CALLED_BY_PYXC = {"pyxc", "torch", "numpy", "ml_dtypes", "iree", *sys.stdlib_module_names}

_held: list[str] | None = None


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _is_passed_through(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
    return package in _PASSED_THROUGH or frame.f_code.co_filename.startswith(_GENERATED)


def _nearest() -> tuple[FrameType, int]:
    """The user's frame, and how far it lies above the caller of this function."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and _is_passed_through(frame):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def is_in_engine() -> bool:
    """Whether autograd's engine made this call, with no code of the user's between."""
    frame = sys._getframe(1)
    while frame.f_back and _is_passed_through(frame):
        if torch_internals.enters_backward_engine(frame):
            return True
        frame = frame.f_back
    return False


def line() -> str:
    frame, _ = _nearest()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str) -> None:
    if _held is not None:
        _held.append(message)
    else:
        warnings.warn(message, stacklevel=_nearest()[1] + 1)


class warnings_held:  # noqa: N801  (it costs less than a function with `yield`)
    """Defers warnings to the block's end, since a filter may raise them in mid-flush."""

    def __enter__(self) -> None:
        global _held
        self._outer, _held = _held, []

    @interrupts.uninterrupted
    def __exit__(self, *error: object) -> None:
        global _held
        messages, _held = _held, self._outer
        for message in messages or ():
            warn(message)


def is_interrupt(error: Exception) -> bool:
    """Whether code that pyxc never called, such as a signal handler, raised it."""
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    is_foreign = _package_of(innermost) not in _CALLED_BY_PYXC
    return is_foreign or isinstance(error, Warning) or interrupts.is_from_handler(error)
