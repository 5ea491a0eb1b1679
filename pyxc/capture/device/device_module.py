"""`torch.pyxc`: the module that PyTorch asks about the device, as it asks `torch.cuda`."""

import torch

from pyxc.capture.core import rng
from pyxc.capture.device import streams
from pyxc.capture.execution import scheduler
from pyxc.capture.ops import autocast

# Without this, activation checkpointing does not restore the device's random state.
_initialized = True

manual_seed = manual_seed_all = rng.manual_seed
initial_seed = rng.initial_seed
Event, Stream = streams.Event, streams.Stream
current_stream, stream = streams.current_stream, streams.stream


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def synchronize(device: object = None) -> None:
    scheduler.flush()


def get_rng_state(device: object = None) -> torch.Tensor:
    return rng.get_state()


def set_rng_state(state: torch.Tensor, device: object = None) -> None:
    rng.set_state(state)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return list(autocast.DTYPES)


class device:  # noqa: N801  (PyTorch looks for this name)
    """Selects a device for a block. There is only one."""

    def __init__(self, index: object) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def set_device(device: object) -> None:
    """Each rank has one device, whatever its number."""
