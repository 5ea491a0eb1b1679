"""`torch.compile` with no backend, as libraries call it. Inductor knows nothing of the device."""

import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
import wrapt

from pyxc import backend
from pyxc.capture.core.storage import NAME
from pyxc.errors import Unsupported


def install() -> None:
    wrapt.wrap_function_wrapper(torch._TorchCompileInductorWrapper, "__call__", _compile)
    wrapt.wrap_function_wrapper("torch._prims.rng_prims", "get_device", _refuse_random_state)


def guard_inductor(module: ModuleType) -> None:
    """Every other way into Inductor passes here, and would end in a `KeyError`."""
    wrapt.wrap_function_wrapper(module, "compile_fx", _refuse)


def _uses_device(module: Any, inputs: Sequence[Any]) -> bool:
    nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
    examples = [*inputs, *(node.meta.get("example_value") for node in nodes)]
    return any(torch.is_tensor(each) and each.device.type == NAME for each in examples)


def _compile(inductor: Callable[..., Any], _: object, args: Sequence[Any], kwargs: Any) -> Any:
    """Inductor's modes and options have no meaning here."""
    return backend.compile_graph(*args) if _uses_device(*args) else inductor(*args, **kwargs)


def _refuse(inductor: Callable[..., Any], _: object, args: Sequence[Any], kwargs: Any) -> Any:
    given = inspect.signature(inductor).bind(*args, **kwargs).args
    if _uses_device(*given[:2]):
        raise Unsupported(
            "Inductor cannot compile for the pyxc device; call torch.compile(model), "
            "or pyxc.export in place of AOTInductor"
        )
    return inductor(*args, **kwargs)


def _refuse_random_state(
    device_of: Callable[..., Any], _: object, args: Sequence[Any], kwargs: Any
) -> Any:
    """Other backends save and restore the random state, for a fixed list of devices."""
    if (device := device_of(*args, **kwargs)) == NAME:
        raise Unsupported(
            "this backend cannot compile a checkpoint around a random op on the pyxc device; "
            'call torch.compile(model, backend="pyxc")'
        )
    return device
