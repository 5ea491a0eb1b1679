"""The memory statistics of `torch.pyxc`, under CUDA's names. Each ends the step first."""

import psutil

from pyxc.capture.execution import scheduler
from pyxc.runtime.buffers import pool
from pyxc.runtime.gpus import cards
from pyxc.runtime.targets import TARGETS
from pyxc.settings import config
from pyxc.support.usage import usage


def memory_allocated(device: object = None) -> int:
    scheduler.settle()
    return usage.allocated


def max_memory_allocated(device: object = None) -> int:
    return max(memory_allocated(), usage.peak)


def reset_peak_memory_stats(device: object = None) -> None:
    usage.peak, usage.temporaries = memory_allocated(), 0


def memory_stats(device: object = None) -> dict[str, int]:
    amounts = {"current": memory_allocated(), "peak": max_memory_allocated()}
    kinds = ("allocated", "reserved")
    return {f"{kind}_bytes.all.{when}": x for kind in kinds for when, x in amounts.items()}


def mem_get_info(device: object = None) -> tuple[int, int]:
    """The free bytes and the total. On a GPU, what other processes hold counts as free."""
    if api := TARGETS[config.target].api:
        total = cards.chosen(api).card.memory
        return max(0, total - memory_allocated()), total
    host = psutil.virtual_memory()
    return host.available, host.total


def empty_cache() -> None:
    """Gives the host's free buffers back to the system."""
    with TARGETS[config.target].device().turn():
        pool.release()
