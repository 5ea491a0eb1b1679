"""The device's kernels for the custom ops that users lower or decompose."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import torch

from pyxc.capture.core import torch_internals
from pyxc.capture.core.state import lock
from pyxc.capture.execution import scheduler
from pyxc.capture.ops import decompositions
from pyxc.capture.recording.fallback import fall_back
from pyxc.capture.recording.recorder import Recorder
from pyxc.errors import ExtensionError, Unsupported
from pyxc.lower import extensions
from pyxc.lower.aten import custom, registry, schemas
from pyxc.lower.aten.registry import Lowering
from pyxc.lower.aten.schemas import Overload

# A kernel is unregistered when its library is freed.
_installed: dict[str, tuple[Overload, torch.library.Library]] = {}


def register_decomposition(named: Any, function: Callable[..., Any]) -> None:
    op = _custom_overload(named)
    decomposition = decompositions.standing_for(op, function)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        try:
            return decomposition(*args, **kwargs)
        except Unsupported as refusal:
            reason = str(refusal)
        with lock:
            return fall_back(op, schemas.in_order(op, args, kwargs), reason)

    _install(op, kernel, None)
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
    _watch_redefinitions()
    _remove(op.name())
    registry.set_custom_lowering(op, lowering)
    torch_internals.hide_from_dynamo(kernel)
    library = torch.library.Library(op.namespace, "IMPL")
    library.impl(op, kernel, "PrivateUse1")
    _installed[op.name()] = op, library


def _remove(name: str) -> None:
    if name in _installed:
        # Calls that are recorded already mean what the op meant then.
        scheduler.settle()
        op = _installed.pop(name)[0]
        extensions.decompositions.pop(op, None)
        registry.set_custom_lowering(op, None)
        extensions.note_change()


@functools.cache
def _watch_redefinitions() -> None:
    """A notebook may define an op again, with another meaning."""
    torch_internals.before_defining_a_custom_op(_remove)
