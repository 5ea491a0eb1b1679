"""Walking the arguments of an ATen call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyxc.capture.core.storage import NAME, is_on_device
from pyxc.lower.aten import schemas
from pyxc.lower.aten.schemas import Overload

# PyTorch lets these take their indices from the CPU.
_INDEX_LISTS = "List[Optional[Tensor]]"
# Fast path: `isinstance(x, torch.Tensor)` is slow when the answer is no.
_PLAIN_VALUES = frozenset({int, float, bool, type(None)})


def call(op: Overload, values: Sequence[Any], instead: Callable[..., Any] | None = None) -> Any:
    """Calls `op`, or a function `instead`, with values in the schema's order."""
    pairs = list(zip(schemas.arguments(op), values, strict=True))
    ordered = [value for each, value in pairs if not each.is_keyword]
    named = {each.name: value for each, value in pairs if each.is_keyword}
    return (instead or op)(*ordered, **named)


def tensors_in(value: Any) -> list[torch.Tensor]:
    found = []
    for each in value if isinstance(value, list | tuple) else [value]:
        if type(each) in _PLAIN_VALUES:
            continue
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, list | tuple):
            found += tensors_in(each)
    return found


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return type(value)(map_tensors(function, each) for each in value)
    return function(value) if isinstance(value, torch.Tensor) else value


def moved_to_cpu(twin: Callable[[torch.Tensor], torch.Tensor], values: Sequence[Any]) -> list[Any]:
    """The values, with the CPU for the device and a `twin` for each device tensor."""
    return [
        torch.device("cpu")
        if isinstance(value, torch.device) and value.type == NAME
        else map_tensors(lambda each: twin(each) if is_on_device(each) else each, value)
        for value in values
    ]


def written_tensors(op: Overload, values: Sequence[Any]) -> list[torch.Tensor]:
    pairs = zip(schemas.arguments(op), values, strict=True)
    return tensors_in([value for each, value in pairs if each.is_written])


def indices(op: Overload, values: Sequence[Any]) -> list[torch.Tensor]:
    pairs = zip(schemas.arguments(op), values, strict=True)
    return tensors_in([value for each, value in pairs if each.type == _INDEX_LISTS])


def require_one_device(op: Overload, values: Sequence[Any]) -> None:
    """The dispatcher accepts any mix. As on CUDA, only scalars and indices may be on the CPU."""
    for argument, value in zip(schemas.arguments(op), values, strict=True):
        for tensor in tensors_in(value):
            may_be_on_cpu = tensor.dim() == 0 or argument.type == _INDEX_LISTS
            if is_on_device(tensor) or (
                tensor.is_cpu and may_be_on_cpu and not argument.is_written
            ):
                continue
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{NAME}:0 and {tensor.device}! (the argument {argument.name} of {op})"
            )
