"""Gets a `torch.export` program for whatever is to be exported."""

import inspect
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves, tree_map_only

from pyxc.capture import torch_internals
from pyxc.errors import ExportError
from pyxc.lower.aten import lowering_for

_NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parents[2]}/",
    f"{sysconfig.get_path('stdlib')}/contextlib",
    "torch/",
    "<",
)
_OWNER = "pyxc_owner"


class Traced(NamedTuple):
    """`original` is the program as PyTorch traced it, and `pure` has only calls that lower."""

    original: ExportedProgram
    pure: ExportedProgram
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Traces the model again with the fixed sizes of other arguments.
    retrace: Callable[[tuple[Any, ...], dict[str, Any]], ExportedProgram]


def trace(model: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> Traced:
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise ExportError("an ExportedProgram has its dynamic shapes already")
        if not args and not kwargs:
            args, kwargs = model.example_inputs or ((), {})
    if not isinstance(args, tuple | list):
        raise ExportError(f"args must be a tuple of example inputs, not {type(args).__name__}")
    args, kwargs = _without_repeats((tuple(args), dict(kwargs or {})))
    if isinstance(model, ExportedProgram):
        return Traced(model, _decomposed(model), args, kwargs, lambda *_: model)
    module = _as_module(model)
    program = _export(module, args, kwargs, dynamic_shapes)
    return Traced(
        program, _decomposed(program), args, kwargs, lambda *given: _export(module, *given)
    )


def is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS) or file == "<string>"


def plain_name(target: str) -> str:
    """A weight's name in the user's own module."""
    return target.removeprefix(f"{_OWNER}.")


def _export(module: torch.nn.Module, args: Any, kwargs: Any, shapes: Any = None) -> ExportedProgram:
    with torch.no_grad(), torch_internals.tracing_frames(is_the_users):
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    examples = tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    if any(torch.is_tensor(each) and not each.is_cpu for each in examples):
        # How an op decomposes depends on its device.
        program = move_to_device_pass(torch_internals.editable_copy(program), "cpu")
    table = torch.export.default_decompositions()
    for op in [op for op in table if lowering_for(op)]:
        del table[op]
    try:
        with torch.no_grad():
            return program.run_decompositions(table)  # type: ignore[no-any-return]
    except AssertionError as error:
        if "expected compiled_fn to be GraphModule" not in str(error):
            raise
        raise ExportError("the model writes to a tensor that shares memory with another") from None


def _as_module(model: Any) -> torch.nn.Module:
    """The modules that a function uses become children, so that their buffers can be state."""
    if isinstance(model, torch.nn.Module):
        return model
    if not callable(model):
        kind = type(model).__name__
        raise ExportError(f"the model must be a module, function or ExportedProgram, not {kind}")
    used = {_OWNER: getattr(model, "__self__", None)}
    if inspect.isfunction(model) or inspect.ismethod(model):
        closure = inspect.getclosurevars(model)
        used |= {**closure.globals, **closure.nonlocals}
    modules = {name: each for name, each in used.items() if isinstance(each, torch.nn.Module)}
    wrapper = torch.nn.Module()
    for name, module in modules.items():
        is_free = len(modules) > 1 and not hasattr(wrapper, name)
        wrapper.add_module(name if is_free else _OWNER, module)
    wrapper.forward = (
        (lambda *args, **kwargs: model(*args, **kwargs)) if inspect.isbuiltin(model) else model
    )
    return wrapper


def _without_repeats(arguments: Any) -> Any:
    """PyTorch would take a tensor that is passed twice to be one input for ever."""
    seen: set[int] = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        is_repeat = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone() if is_repeat else tensor

    return tree_map_only(torch.Tensor, distinct, arguments)
