"""pyxc: a PyTorch compiler in pure Python.

Importing this package loads neither torch nor IREE; the functions here load them when called.
"""

from typing import TYPE_CHECKING, Literal

from pyxc import metrics
from pyxc.errors import PyxcError
from pyxc.settings import config

if TYPE_CHECKING:
    import torch

__all__ = ["PyxcError", "config", "device", "dump", "metrics", "sync"]


def device(target: str | None = None) -> "torch.device":
    """The pyxc device. The first call registers it with PyTorch.

    `target` is the hardware to compile for, by default `config.target`.
    """
    from pyxc import versions

    # Before anything imports the private names that another release may lack.
    versions.require_accepted()
    from pyxc.capture import registration

    return registration.device(target)


def sync(wait: bool = False) -> None:
    """Ends the step: runs everything recorded so far as one program.

    With `wait`, it returns only when all work is done, compiles under way included.
    """
    from pyxc import background
    from pyxc.capture import scheduler

    scheduler.cut(wait)
    if wait:
        background.finish()


def dump(
    *tensors: "torch.Tensor", stage: Literal["recorded", "optimized", "stablehlo"] = "optimized"
) -> str:
    """The text of the graph that would compute `tensors`. Nothing is run."""
    from pyxc.capture import dumping

    return dumping.dump(tensors, stage)
