"""The module that `torch.export` traces in the model's place.

Left alone, it loses an assignment to any buffer but those of the root, and takes the tensors of a
module that a function merely uses for constants.
"""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from pyxc.capture import torch_internals
from pyxc.errors import ExportError

_OWNER = "pyxc_owner"


def plain_name(target: str) -> str:
    """A weight's name in the user's own module."""
    return target.removeprefix(f"{_OWNER}.")


@dataclass
class Findings:
    """Of a trace. They are kept apart, since it undoes each change to a module's own attributes."""

    # Modules that the model used, and that are not among the wrapper's.
    strangers: list[nn.Module] = field(default_factory=list)
    changed_numbers: set[str] = field(default_factory=set)


class Wrapper(nn.Module):
    """Its children are the modules that the model uses."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if not callable(model):
            kind = type(model).__name__
            raise ExportError(
                f"the model must be a module, function or ExportedProgram, not {kind}"
            )
        self.found = Findings()
        for name, module in _modules_named_by(model).items():
            self.adopt(name, module)

        def forward(*args: Any, **kwargs: Any) -> Any:
            return self._run(lambda: model(*args, **kwargs))

        with contextlib.suppress(ValueError):
            called = model.forward if isinstance(model, nn.Module) else model
            vars(forward)["__signature__"] = inspect.signature(called)
        self.forward = forward

    def adopt(self, name: str, module: nn.Module) -> None:
        if module not in set(self.modules()):
            while hasattr(self, name):
                name += "_"
            self.add_module(name, module)

    def _run(self, call: Callable[[], Any]) -> Any:
        """Turns each assignment to a buffer into a write, after the model has returned."""
        modules = dict(self.named_modules())
        held = {
            (path, name): tensor
            for path, module in modules.items()
            for name, tensor in torch_internals.own_tensors(module).items()
        }
        memories = {key: x.untyped_storage() for key, x in held.items() if x is not None}
        numbers = {path: _numbers_in(module) for path, module in modules.items()}
        try:
            with self._noting_strangers(set(modules.values())):
                results = call()
            now: Any = {(path, name): getattr(modules[path], name, None) for path, name in held}
        finally:
            for (path, name), tensor in held.items():
                torch_internals.put_back(modules[path], name, tensor)
            for path, before in numbers.items():
                after = _numbers_in(modules[path])
                changed = (name for name in before if repr(after.get(name)) != repr(before[name]))
                self.found.changed_numbers |= {plain_name(f"{path}.{name}") for name in changed}
                vars(modules[path]).update(before)
        for key, tensor in held.items():
            _require_kept(plain_name(".".join(key)), tensor, now[key], memories.get(key))
        assigned = [(old, now[key].clone()) for key, old in held.items() if now[key] is not old]
        if assigned:
            # A result may be a buffer's old value.
            results = tree_map_only(torch.Tensor, torch.clone, results)
        for old, new in assigned:
            old.copy_(new)
        return results

    @contextlib.contextmanager
    def _noting_strangers(self, known: set[nn.Module]) -> Iterator[None]:
        """A stranger's tensors are put back afterwards, since the trace may have replaced them."""
        before: dict[nn.Module, dict[str, Any]] = {}
        tracer = threading.get_ident()

        def note(module: nn.Module) -> None:
            if module not in known and module not in before and threading.get_ident() == tracer:
                before[module] = torch_internals.own_tensors(module)

        try:
            with torch_internals.watching_modules(note):
                yield
        finally:
            for module, tensors in before.items():
                for name, tensor in tensors.items():
                    torch_internals.put_back(module, name, tensor)
            self.found.strangers = [each for each, tensors in before.items() if _any_real(tensors)]


def _modules_named_by(model: Any) -> dict[str, nn.Module]:
    used = {_OWNER: model if isinstance(model, nn.Module) else getattr(model, "__self__", None)}
    if inspect.isfunction(model) or inspect.ismethod(model):
        closure = inspect.getclosurevars(model)
        used |= {**closure.globals, **closure.nonlocals}
    modules = {name: each for name, each in used.items() if isinstance(each, nn.Module)}
    return {_OWNER: next(iter(modules.values()))} if len(modules) == 1 else modules


def _numbers_in(module: nn.Module) -> dict[str, Any]:
    return {name: each for name, each in vars(module).items() if isinstance(each, int | float)}


def _any_real(tensors: dict[str, Any]) -> bool:
    """A module that the model makes as it runs has only the trace's own."""
    return any(type(each) in (torch.Tensor, nn.Parameter) for each in tensors.values())


def _require_kept(name: str, old: Any, new: Any, memory: Any) -> None:
    """State has one dtype and shape for good."""
    if old is not None and old.untyped_storage() is not memory:
        raise ExportError(f"the model assigns to {name}.data, which no trace sees; use `copy_`")
    before, after = (f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else x for x in (old, new))
    if before != after:
        raise ExportError(f"the model changes {name} from {before} to {after}")
