"""Importing this makes `accelerator="pyxc"` work in Lightning's `Trainer` and `Fabric`.

Lightning registers accelerators by name. But it takes any that it does not know for the CPU when it
chooses a strategy, and for CUDA in mixed precision and DDP, so those choices are corrected here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import wrapt
from lightning import fabric, pytorch
from lightning.fabric import connector
from lightning.pytorch.trainer.connectors import accelerator_connector

import pyxc

__all__: list[str] = []

_NAME = "pyxc"
_Original = Callable[..., Any]


class _Accelerator:
    """`devices=n` gives n processes, each of which has the device to itself."""

    def setup_device(self, device: torch.device) -> None:
        pyxc.device()

    @staticmethod
    def get_parallel_devices(devices: int) -> list[torch.device]:
        return [pyxc.device()] * devices

    @staticmethod
    def name() -> str:
        return _NAME


def _choose_strategy(original: _Original, chooser: Any, *_: object) -> Any:
    strategy = original()
    if isinstance(chooser.accelerator, _Accelerator) and not isinstance(strategy, str):
        return type(strategy)(device=pyxc.device())
    return strategy


def _ddp_device_ids(original: _Original, strategy: Any, *_: object) -> Any:
    """With a number, Lightning would ask CUDA for a stream."""
    return None if strategy.root_device.type == _NAME else original()


def _init_precision(original: _Original, chooser: Any, *_: object) -> Any:
    asked = getattr(chooser, "_precision_flag", None) or getattr(chooser, "_precision_input", None)
    given = getattr(
        chooser, "_precision_plugin_flag", getattr(chooser, "_precision_instance", None)
    )
    package = fabric if isinstance(chooser, connector._Connector) else pytorch
    is_mixed = asked in ("16-mixed", "bf16-mixed") and given is None
    is_sharded = isinstance(chooser.strategy, package.strategies.FSDPStrategy)
    if isinstance(chooser.accelerator, _Accelerator) and is_mixed and not is_sharded:
        return package.plugins.precision.MixedPrecision(asked, _NAME)
    return original()


class _FabricAccelerator(_Accelerator, fabric.accelerators.CPUAccelerator):  # type: ignore[misc]
    pass


class _TrainerAccelerator(_Accelerator, pytorch.accelerators.CPUAccelerator):  # type: ignore[misc]
    pass


def _install(choosers: Sequence[type]) -> None:
    _FabricAccelerator.register_accelerators(fabric.accelerators.ACCELERATOR_REGISTRY)
    _TrainerAccelerator.register_accelerators(pytorch.accelerators.AcceleratorRegistry)
    for each in choosers:
        wrapt.wrap_function_wrapper(each, "_choose_strategy", _choose_strategy)
        wrapt.wrap_function_wrapper(each, "_check_and_init_precision", _init_precision)
    for strategy, method in (
        (fabric.strategies.DDPStrategy, "_determine_ddp_device_ids"),
        (pytorch.strategies.DDPStrategy, "determine_ddp_device_ids"),
    ):
        wrapt.wrap_function_wrapper(strategy, method, _ddp_device_ids)


_install([connector._Connector, accelerator_connector._AcceleratorConnector])
