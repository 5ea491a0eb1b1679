"""Registers the device with PyTorch."""

import contextlib
import functools
from collections.abc import Callable

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import pyxc
from pyxc.capture.core import rng, storage, torch_internals
from pyxc.capture.core.state import lock
from pyxc.capture.device import (
    autograd,
    bare_storages,
    device_module,
    distributed,
    native_guard,
    patches,
    pinning,
    weights,
)
from pyxc.capture.execution import scheduler, step_boundaries
from pyxc.capture.ops import autocast, kernels
from pyxc.errors import PyxcError
from pyxc.runtime.targets import TARGETS
from pyxc.settings import config, fix_target, values_of
from pyxc.support import stats


def device(target: str | None) -> torch.device:
    with lock:
        values_of(config)  # A bad variable should raise here, not in the middle of a step.
        fix_target(
            config.target if target is None else target, lambda name: TARGETS[name].local_variant()
        )
        return _register()


@functools.cache
def _register() -> torch.device:
    taken_by = torch_internals.backend_name()
    if taken_by != "privateuseone":
        raise PyxcError(f"PyTorch has room for one custom device, and {taken_by!r} has taken it")
    torch_internals.register_backend(storage.NAME, device_module, autograd.DeviceGuard())
    native_guard.install()
    registered = torch.device(storage.NAME, 0)
    storage.use_device(registered)
    kernels.install()
    torch_internals.wrap_backward_engine(autograd.guard_engine)
    torch_internals.wrap_tensor_formatter(_format_on_cpu)
    torch_internals.serve_accelerator_calls(device_module)
    bare_storages.install()
    pinning.install()
    patches.install()
    weights.install()
    distributed.install()
    register_optimizer_step_post_hook(_end_step)
    for function in (pyxc.device, pyxc.sync, pyxc.dump, device_module.synchronize, _end_step):
        torch_internals.hide_from_dynamo(function)
    stats.Hooks.span, stats.Hooks.wait = _profiler_span, scheduler.wait_for_all
    torch.set_autocast_dtype(storage.NAME, autocast.DTYPES[0])
    # A `torch.manual_seed` that came before the device counts for it too.
    rng.manual_seed(torch.initial_seed())
    return registered


def _end_step(*_: object) -> None:
    step_boundaries.end()


def _profiler_span(phase: str) -> contextlib.AbstractContextManager[object] | None:
    if torch_internals.is_profiling():
        return torch.profiler.record_function(f"pyxc::{phase}")
    return None


def _format_on_cpu(format_tensor: Callable[..., str]) -> Callable[..., str]:
    """Prints from a CPU copy, since PyTorch's formatter runs a dozen ops and host reads."""

    def format_anywhere(tensor: torch.Tensor, indent: int) -> str:
        return format_tensor(tensor.cpu() if storage.is_on_device(tensor) else tensor, indent)

    return format_anywhere
