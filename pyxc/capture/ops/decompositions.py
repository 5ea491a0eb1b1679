"""Makes a user's decomposition behave as its custom op does."""

from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.core import arguments, torch_internals
from pyxc.errors import ExtensionError
from pyxc.lower.aten import schemas
from pyxc.lower.aten.schemas import Overload


def standing_for(op: Overload, function: Callable[..., Any]) -> Callable[..., Any]:
    """Its results have the shapes, dtypes and order of axes that the op's fake kernel gives."""

    def decomposition(*args: Any, **kwargs: Any) -> Any:
        # The dispatcher leaves out the arguments that have their defaults.
        values = schemas.in_order(op, args, kwargs)
        # Autocast sees the op, and not what is inside it.
        with torch_internals.below_all_autocast():
            returned = arguments.call(op, values, function)
        fakes = torch_internals.meta_results(lambda given: arguments.call(op, given), values)
        if fakes is NotImplemented:
            return arguments.map_tensors(torch.clone, returned)
        expected = arguments.tensors_in([fakes])
        got, wanted = _types(arguments.tensors_in([returned])), _types(expected)
        if got != wanted:
            raise ExtensionError(
                f"the decomposition of {op} gave {got}, but its fake kernel gives {wanted}"
            )
        return arguments.map_tensors(lambda each: _copy_like(each, expected.pop(0)), returned)

    return decomposition


def _types(tensors: list[torch.Tensor]) -> str:
    layouts = map(torch_internals.example_layout, tensors)
    return ", ".join(f"{dtype}{list(shape)}" for shape, _, dtype in layouts) or "no tensor"


def _copy_like(result: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    """The op's results share no memory with its arguments. Compiled, the copy costs nothing."""
    if fake.is_contiguous():
        return result.clone(memory_format=torch.contiguous_format)
    like: dict[str, Any] = {"dtype": result.dtype, "device": result.device}
    return torch.empty_permuted(result.shape, fake.dim_order(), **like).copy_(result)
