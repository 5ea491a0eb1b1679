"""pyxc: a PyTorch compiler in pure Python.

Importing this package loads neither torch nor IREE; the functions here load them when called.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from pyxc import metrics
from pyxc.errors import PyxcError
from pyxc.settings import config

if TYPE_CHECKING:
    import torch

    from pyxc.runtime.modules.module import Module

__version__ = "0.1.0"
__all__ = ["PyxcError", "config", "device", "dump", "export", "jit", "load", "metrics", "sync"]

_P = ParamSpec("_P")
_R = TypeVar("_R")


def device(target: str | None = None) -> "torch.device":
    """The pyxc device. The first call registers it with PyTorch.

    `target` is the hardware to compile for, by default `config.target`.
    """
    from pyxc import versions

    # Before anything imports the private names that another release may lack.
    versions.require_accepted()
    from pyxc.capture.device import registration

    return registration.device(target)


def sync(wait: bool = False) -> None:
    """Ends the step: runs everything recorded so far as one program.

    With `wait`, it returns only when all work is done, compiles under way included.
    """
    from pyxc.capture.execution import scheduler
    from pyxc.compiler import background

    scheduler.flush(wait)
    if wait:
        scheduler.wait_for_all()
        background.finish()


def jit(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wraps a step so that, once its graph is known, a call runs that and skips the body.

    Tensor arguments are inputs, and arrive on the device. It registers the device, if need be.
    """
    device()
    from pyxc.capture.jit import Function

    return Function(function)


def dump(
    *tensors: "torch.Tensor", stage: Literal["recorded", "optimized", "stablehlo"] = "optimized"
) -> str:
    """The text of the graph that would compute `tensors`. Nothing is run."""
    from pyxc.capture.recording import dumping

    return dumping.dump(tensors, stage)


def export(
    model: Any,
    args: Any,
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    targets: Sequence[str] = ("cpu",),
    check: bool = True,
) -> None:
    """Compiles a module, a function or an `ExportedProgram` into a folder that `load` reads.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`. For several entry
    points, `model` and these three are dicts by the entry points' names. With `check`, results on
    the example inputs must match PyTorch's.
    """
    from pyxc import versions

    versions.require_accepted()
    from pyxc.capture.fx import exporting

    exporting.export(model, args, kwargs, dynamic_shapes, Path(path), targets, check)


def load(
    path: str | os.PathLike[str], target: str | None = None, *, threads: int | None = None
) -> "Module":
    """An exported module, on `target` or else the first of its targets that runs here.

    On the CPU a call uses at most `threads` threads. A module holds native code: load only what
    you would trust as a shared library.
    """
    from pyxc.runtime.modules import module

    return module.load(Path(path), target, threads)
