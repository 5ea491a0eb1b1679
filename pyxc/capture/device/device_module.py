"""`torch.pyxc`: the module that PyTorch asks about the device, as it asks `torch.cuda`."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from pyxc.capture.core import rng
from pyxc.capture.device import memory, streams
from pyxc.capture.execution import scheduler
from pyxc.capture.ops import autocast
from pyxc.runtime import processors
from pyxc.runtime.gpus import cards
from pyxc.runtime.targets import TARGETS
from pyxc.settings import config

# Without this, activation checkpointing does not restore the device's random state.
_initialized = True

manual_seed = manual_seed_all = rng.manual_seed
initial_seed = rng.initial_seed
Event, Stream = streams.Event, streams.Stream
current_stream, stream = streams.current_stream, streams.stream
default_stream = streams.current_stream
memory_allocated = memory_reserved = memory.memory_allocated
max_memory_allocated = max_memory_reserved = memory.max_memory_allocated
reset_peak_memory_stats, memory_stats = memory.reset_peak_memory_stats, memory.memory_stats
mem_get_info, empty_cache = memory.mem_get_info, memory.empty_cache


class DeviceProperties(NamedTuple):
    name: str
    total_memory: int


def get_device_name(device: object = None) -> str:
    api = TARGETS[config.target].api
    return cards.chosen(api).card.name if api else f"{processors.architecture()} CPU"


def get_device_properties(device: object = None) -> DeviceProperties:
    return DeviceProperties(get_device_name(), mem_get_info()[1])


def is_bf16_supported(including_emulation: bool = True) -> bool:
    target = TARGETS[config.target]
    return not target.lacking(target.features_for(["bfloat16"]))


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


def get_rng_state_all() -> list[torch.Tensor]:
    return [rng.get_state()]


def set_rng_state_all(states: Iterable[torch.Tensor]) -> None:
    (state,) = states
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
