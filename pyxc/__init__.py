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

__version__ = "0.2.0"
__all__ = ["PyxcError", "config", "device", "dump", "export", "jit", "load", "metrics", "sync"]

_P = ParamSpec("_P")
_R = TypeVar("_R")


def device(target: str | None = None) -> "torch.device":
    """The pyxc device. The first call registers it with PyTorch, and fixes its target.

    Args:
        target: The hardware to compile for: `"cpu"`, `"vulkan"` or `"cuda"`. By default it is
            `config.target`.

    Returns:
        `torch.device("pyxc", 0)`, whatever the target.

    Raises:
        PyxcError: The target has no driver here, the process already has another target, or the
            installed PyTorch or IREE is a release that pyxc does not accept.
    """
    from pyxc import versions

    # Before anything imports the private names that another release may lack.
    versions.require_accepted()
    from pyxc.capture.device import registration

    return registration.device(target)


def sync(wait: bool = False) -> None:
    """Ends the step: starts everything recorded so far as one graph.

    It is optional, since an optimizer's step or a read on the host also ends the step.

    Args:
        wait: Return only when all work is done, compiles under way included.
    """
    from pyxc.capture.execution import scheduler
    from pyxc.compiler import background

    scheduler.flush(wait)
    if wait:
        scheduler.wait_for_all()
        background.finish()


def jit(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wraps a step so that, once its graph is known, a call runs that and skips the body.

    It registers the device, if need be. The body's other effects, such as printing, happen only
    while the body runs.

    Args:
        function: The step. Its tensor arguments are inputs, and arrive on the device. It may call
            `backward()` and an optimizer's `step()`, but may read no tensor on the host.

    Returns:
        A function with the same arguments and results. It raises `PyxcError` if the body does
            something that a graph cannot repeat.
    """
    device()
    from pyxc.capture.jit import Function

    return Function(function)


def dump(
    *tensors: "torch.Tensor", stage: Literal["recorded", "optimized", "stablehlo"] = "optimized"
) -> str:
    """The text of the graph that would compute `tensors`. Nothing is run.

    Args:
        *tensors: Tensors on the device. One that is already computed is just an input of the graph.
        stage: `"recorded"` for the ATen calls, `"optimized"` for the primitives after the passes,
            or `"stablehlo"` for portable StableHLO. `pyxc-opt` reads the first two.
    """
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
    """Compiles a model into a folder that `load` reads.

    A tensor that the model writes becomes the module's state. The model is left as it was.

    Args:
        model: An `nn.Module`, a function, a method or an `ExportedProgram`. For several entry
            points it is a dict of them by name, and so are `args`, `kwargs` and `dynamic_shapes`.
        args: A tuple of example inputs.
        path: A new or empty folder, or a module to replace.
        kwargs: Example inputs that are passed by name.
        dynamic_shapes: The axes whose sizes vary, as for `torch.export.export`.
        targets: Any of `"cpu"`, `"cpu-x86_64"`, `"cpu-aarch64"`, `"vulkan"` and `"cuda"`. Each can
            be built on any machine.
        check: Run each program that this machine can on the example inputs, and compare its
            results with PyTorch's.

    Raises:
        PyxcError: A call cannot be compiled, the check fails, or `path` holds something else. A
            module that was there stays whole. Errors of `torch.export` pass through as they are.
    """
    from pyxc import versions

    versions.require_accepted()
    from pyxc.capture.fx import exporting

    exporting.export(model, args, kwargs, dynamic_shapes, Path(path), targets, check)


def load(
    path: str | os.PathLike[str], target: str | None = None, *, threads: int | None = None
) -> "Module":
    """Loads an exported module. It needs neither PyTorch nor a compiler.

    A module holds native code: load only what you would trust as a shared library.

    Args:
        path: The folder that `export` wrote.
        target: One of the module's targets. By default it is the first that runs here.
        threads: The most threads that a call uses on the CPU. By default there is one for each
            core that the process may use.

    Returns:
        The module. Its entry points take and return numpy arrays.

    Raises:
        PyxcError: The folder is damaged or has a newer format, or none of its programs runs here.
    """
    from pyxc.runtime.modules import module

    return module.load(Path(path), target, threads)
