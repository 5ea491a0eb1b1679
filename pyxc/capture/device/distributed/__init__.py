"""`torch.distributed` on the device. The `pyxc` backend is Gloo, on copies in host memory."""

import datetime
import os
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

from pyxc.capture.core import callers
from pyxc.capture.core.storage import NAME, is_on_device
from pyxc.capture.device.distributed import collectives
from pyxc.runtime import threads


def install() -> None:
    if dist.is_available() and dist.is_gloo_available():
        collectives.install()
        dist.Backend.register_backend(NAME, _new_backend, devices=["cpu", NAME])
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            register_optimizer_step_post_hook(_warn_if_alone)


def _warn_if_alone(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Accelerate silently skips distributed setup on a device that it does not know."""
    if not collectives.have_run() and any(map(is_on_device, optimizer.param_groups[0]["params"])):
        callers.warn(
            "this rank has taken a step without exchanging any pyxc tensor, so each rank may be "
            "training alone; to join them, Trainer needs use_cpu=True, and Accelerator cpu=True"
        )


def _new_backend(store: Any, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    _divide_cores()
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _divide_cores() -> None:
    """`torchrun` gives each rank one thread, however many cores there are."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if ranks > 1:
        share, asked = max(1, threads.cores() // ranks), torch.get_num_threads()
        torch.set_num_threads(share if asked == 1 else min(asked, share))
