"""The device's kernels for the custom ops that users lower or decompose."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import torch

from pyxc.capture.core import arguments, torch_internals
from pyxc.capture.recording.recorder import Recorder
from pyxc.errors import ExtensionError
from pyxc.lower import extensions
from pyxc.lower.aten import custom, registry, schemas
from pyxc.lower.aten.registry import Lowering
from pyxc.lower.aten.schemas import Overload

# A kernel is unregistered when its library is freed.
_libraries: dict[str, torch.library.Library] = {}


def register_decomposition(named: Any, function: Callable[..., Any]) -> None:
    op = _custom_overload(named)

    @functools.wraps(function, assigned=("__name__",))
    def decomposition(*args: Any, **kwargs: Any) -> Any:
        # The op's results share no memory with its arguments. Compiled, the copy costs nothing.
        return arguments.map_tensors(torch.clone, function(*args, **kwargs))

    _install(op, decomposition, None)
    extensions.decompositions[op] = decomposition


def register_lowering(
    named: Any, function: Callable[..., Any], dynamic_scalars: Collection[str]
) -> None:
    op = _custom_overload(named)
    if any(each.is_written for each in schemas.arguments(op)):
        raise ExtensionError(f"{op} writes to its arguments, so give it a decomposition")
    lowering = custom.lowering_of(op, function, dynamic_scalars)
    _install(op, Recorder(op, lowering), lowering)


def _custom_overload(named: Any) -> Overload:
    op = torch_internals.overload_of(named)
    if op is None:
        raise ExtensionError(f"{named!r} is not an op that `torch.library` has defined")
    if not schemas.is_custom(op):
        raise ExtensionError(f"{op} is not a custom op, and pyxc lowers those of {op.namespace}")
    if torch_internals.has_kernel(op.name(), "CompositeImplicitAutograd"):
        raise ExtensionError(f"{op} is composite, so pyxc already compiles the ops that it calls")
    if op.is_view:
        raise ExtensionError(f"{op} returns a view, which only a composite op can do here")
    return op


def _install(op: Overload, kernel: Callable[..., Any], lowering: Lowering | None) -> None:
    """Replaces whatever the op was given before."""
    extensions.decompositions.pop(op, None)
    registry.set_custom_lowering(op, lowering)
    torch_internals.hide_from_dynamo(kernel)
    _libraries.pop(op.name(), None)
    _libraries[op.name()] = library = torch.library.Library(op.namespace, "IMPL")
    library.impl(op, kernel, "PrivateUse1")
