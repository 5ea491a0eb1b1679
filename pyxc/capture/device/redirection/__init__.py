"""Has what a script asks of CUDA go to the device. Only `pyxc launch` installs this.

A `torch.device("cuda")` stays what it is, and is translated where it is used. PyTorch's own modules
still see that there is no CUDA, or they would call its runtime. These files use private names.
"""

import multiprocessing.spawn
from collections.abc import Callable, Sequence
from typing import Any

import wrapt

import pyxc
from pyxc.capture.device.redirection import cuda_module, mixed_precision, placement, process_groups
from pyxc.capture.ops import autocast


def install(target: str | None) -> None:
    """Registers the device, which must not have happened yet."""
    autocast.follow(autocast.CUDA)
    pyxc.device(target)
    for part in (placement, mixed_precision, cuda_module, process_groups):
        part.install()
    wrapt.wrap_function_wrapper(multiprocessing.spawn, "get_preparation_data", _with_redirection)


class _Installer:
    """A spawned child unpickles this before it imports the script."""

    def __reduce__(self) -> Any:
        return install, (pyxc.config.target,)


def _with_redirection(
    original: Callable[..., Any], _: object, args: Sequence[Any], kwargs: Any
) -> Any:
    return {**original(*args, **kwargs), "pyxc": _Installer()}
