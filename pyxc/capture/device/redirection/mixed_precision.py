"""Autocast and gradient scaling.

CUDA's autocast state is kept equal to the device's. So whatever reads it, in Python or in C++, with
a device type or without, gets the right answer.
"""

from typing import Any

import torch

from pyxc.capture.core.storage import NAME
from pyxc.capture.device.redirection.wrappers import Function, replace, translating


def install() -> None:
    replace(torch.autocast, "__init__", translating)
    replace(torch.GradScaler, "__init__", translating)
    for module in (torch.amp, torch.amp.autocast_mode):
        for name in ("custom_fwd", "custom_bwd"):
            replace(module, name, translating)
    replace(torch, "set_autocast_enabled", _setting_enabled)
    replace(torch, "set_autocast_dtype", _setting_dtype)
    replace(torch, "set_autocast_gpu_dtype", lambda _: _set_gpu_dtype)
    torch.set_autocast_dtype(NAME, torch.get_autocast_dtype("cuda"))


def _types_like(device_type: str) -> tuple[str, ...]:
    return ("cuda", NAME) if device_type in ("cuda", NAME) else (device_type,)


def _setting_enabled(original: Function) -> Function:
    def call(device_type: Any = "cuda", enabled: Any = None) -> None:
        if enabled is None:
            # The older form, which has no device type.
            device_type, enabled = "cuda", device_type
        for each in _types_like(device_type):
            original(each, enabled)

    return call


def _setting_dtype(original: Function) -> Function:
    def call(device_type: str, dtype: torch.dtype) -> None:
        for each in _types_like(device_type):
            original(each, dtype)

    return call


def _set_gpu_dtype(dtype: torch.dtype) -> None:
    torch.set_autocast_dtype(NAME, dtype)
