"""`torch.distributed`, in which the device's backend stands for NCCL."""

import functools
from typing import Any

import torch.distributed as dist
from torch.distributed import device_mesh, distributed_c10d
from torch.nn.parallel import DistributedDataParallel

from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import NAME
from pyxc.capture.device.redirection import wrappers
from pyxc.capture.device.redirection.wrappers import Function, replace, translated, translating


def install() -> None:
    for module in (dist, distributed_c10d):
        for name in ("init_process_group", "new_group"):
            replace(module, name, functools.partial(translating, translate=_without_nccl))
        replace(module, "barrier", _ignoring_device_ids)
    replace(device_mesh.DeviceMesh, "__init__", translating)
    replace(DistributedDataParallel, "__init__", _on_the_one_device)
    wrappers.replace_for_users(dist, "is_nccl_available", lambda: True)


def _without_nccl(value: Any) -> Any:
    """A backend is a name, or a list such as `cpu:gloo,cuda:nccl`."""
    if not isinstance(value, str):
        return translated(value)
    pairs = [each.split(":") for each in value.lower().split(",")]
    if not all(len(pair) <= 2 for pair in pairs):
        return value
    if pairs == [["nccl"]] or any(len(pair) == 2 and pair[0] == "cuda" for pair in pairs):
        names = {"cuda": NAME, "nccl": NAME}
        return ",".join(":".join(names.get(each, each) for each in pair) for pair in pairs)
    return value


def _ignoring_device_ids(barrier: Function) -> Function:
    def call(
        group: Any = None, async_op: bool = False, device_ids: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return barrier(group, async_op, None, *args, **kwargs)

    return call


def _on_the_one_device(original: Function) -> Function:
    """DDP moves the inputs to the device with the rank's number."""

    def call(self: Any, module: Any, device_ids: Any = None, *args: Any, **kwargs: Any) -> None:
        original(
            self, module, device_ids and [device_state.device for _ in device_ids], *args, **kwargs
        )

    return call
