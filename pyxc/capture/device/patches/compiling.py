"""`torch.compile` with no backend, as libraries call it. Inductor knows nothing of the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import wrapt

from pyxc import backend
from pyxc.capture.core.storage import NAME


def install() -> None:
    wrapt.wrap_function_wrapper(torch._TorchCompileInductorWrapper, "__call__", _compile)


def _compile(inductor: Callable[..., Any], _: object, args: Sequence[Any], kwargs: Any) -> Any:
    """Inductor's modes and options have no meaning here."""
    module, inputs = args
    examples = [*inputs, *(node.meta.get("example_value") for node in module.graph.nodes)]
    if any(torch.is_tensor(each) and each.device.type == NAME for each in examples):
        return backend.compile_graph(module, inputs)
    return inductor(*args, **kwargs)
