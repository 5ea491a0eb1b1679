"""Finds the weights that no op sees as an `nn.Parameter`, as modules get them or are moved."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from pyxc.capture.core import module_internals, subclasses, torch_internals
from pyxc.capture.core.state import lock
from pyxc.capture.core.storage import is_on_device
from pyxc.capture.recording.operands import declare_weight


def install() -> None:
    torch_internals.hide_from_dynamo(_note_parameter)
    register_module_parameter_registration_hook(_note_parameter)
    module_internals.wrap_module_moves(_noting_weights)


def _note_parameter(_module: object, _name: str, parameter: torch.Tensor) -> None:
    _declare(parameter)


def _noting_weights(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = method(module, *args, **kwargs)
        for tensor in module_internals.own_tensors(module).values():
            _declare(tensor)
        return result

    return call


def _declare(tensor: Any) -> None:
    parts = list(filter(is_on_device, subclasses.quantized_parts(tensor)))
    for each in parts:
        with lock:
            declare_weight(each)
    if subclasses.is_wrapper(tensor) and not all(each.is_floating_point() for each in parts):
        # Only now, since importing the tracer is slow.
        from pyxc.capture.fx.dynamo import quantized_linear

        quantized_linear.intercept(type(tensor))
