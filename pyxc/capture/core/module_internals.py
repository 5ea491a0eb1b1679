"""The private parts of PyTorch's modules and optimizers that pyxc uses."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pyxc.support import interrupts


def wrap_module_moves(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wraps what gives a module its tensors in `to`, and in a copy or a pickle."""
    for name in ("_apply", "__setstate__"):
        setattr(torch.nn.Module, name, wrap(getattr(torch.nn.Module, name)))


def own_tensors(module: torch.nn.Module) -> dict[str, Any]:
    """Its buffers and parameters, those that are None or tied included."""
    return {**vars(module).get("_buffers", {}), **vars(module).get("_parameters", {})}


def module_tables(module: torch.nn.Module) -> list[dict[Any, Any]]:
    """The dicts whose contents decide what calling it does."""
    names = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
    return [vars(module)[name] for name in names if name in vars(module)]


def recomputed_tensors(module: torch.nn.Module) -> list[Any]:
    """What `weight_norm`, `spectral_norm` and pruning compute afresh before each call."""
    table = vars(module)
    hooks = table.get("_forward_pre_hooks", {}).values()
    ours = [each for each in hooks if type(each).__module__.startswith("torch.nn.utils.")]
    names = [getattr(each, "name", None) or getattr(each, "_tensor_name", None) for each in ours]
    return [table[name] for name in names if name in table]


def member_tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The dicts of its parameters, buffers and children, which read as its attributes."""
    tables = (vars(module).get(name) for name in ("_parameters", "_buffers", "_modules"))
    return [table for table in tables if isinstance(table, dict)]


@interrupts.contextmanager
def watching_modules(note: Callable[[Any], None]) -> Iterator[None]:
    """Calls `note` on a module before any of its tensors or children is read or assigned."""
    kind: Any = torch.nn.Module
    read, assign = kind.__getattr__, kind.__setattr__

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(module: Any, *rest: Any) -> Any:
            note(module)
            return method(module, *rest)

        return call

    kind.__getattr__, kind.__setattr__ = watched(read), watched(assign)
    try:
        yield
    finally:
        kind.__getattr__, kind.__setattr__ = read, assign


def start_state(optimizer: Any, group: dict[str, Any]) -> None:
    """Has one of PyTorch's optimizers make the state for a group, as its first step would."""
    if start := getattr(optimizer, "_init_group", None):
        start(group, *([] for _ in range(len(inspect.signature(start).parameters) - 1)))
