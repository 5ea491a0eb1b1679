"""Extends the compiler from outside: decompositions and lowerings for custom ops, and passes.

An extension applies from its registration on, to the device, `torch.compile` and `pyxc.export`.
Importing this module does not load torch.
"""

import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pyxc import versions
from pyxc.errors import ExtensionError, Unsupported
from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.ops import broadcast_to, scalar, splat_of
from pyxc.ir.rewrite import rewrite
from pyxc.ir.types import static
from pyxc.lower import extensions

__all__ = [
    "DType",
    "Graph",
    "Node",
    "Unsupported",
    "Value",
    "broadcast_to",
    "prims",
    "register_decomposition",
    "register_lowering",
    "register_pass",
    "rewrite",
    "scalar",
    "splat_of",
    "static",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Pass = TypeVar("_Pass", bound=Callable[[Graph], Graph])


def register_decomposition(op: Any) -> Callable[[_Function], _Function]:
    """Decorates a function that computes a custom op with PyTorch's own ops.

    `op` is what `torch.library.custom_op` returns, an op of `torch.ops`, or a name such as
    `"mylib::scale"`. The function takes the op's arguments. Gradients still come from the op's own
    formula.
    """
    versions.require_accepted()
    from pyxc.capture.ops import custom

    def register(function: _Function) -> _Function:
        custom.register_decomposition(op, function)
        extensions.note_change()
        return function

    return register


def register_lowering(
    op: Any, *, dynamic_scalars: Collection[str] = ()
) -> Callable[[_Function], _Function]:
    """Decorates a function that builds a custom op from primitives.

    The function takes the op's arguments, with a `Value` for each tensor, and returns values of the
    types that the op's fake kernel gives. It raises `Unsupported` for a call that should fall back.
    The numbers named in `dynamic_scalars` arrive as values with no axes, and so may change between
    calls without a compile.
    """
    versions.require_accepted()
    from pyxc.capture.ops import custom

    names = dynamic_scalars.split() if isinstance(dynamic_scalars, str) else list(dynamic_scalars)

    def register(function: _Function) -> _Function:
        custom.register_lowering(op, function, names)
        extensions.note_change()
        return function

    return register


def register_pass(transform: _Pass) -> _Pass:
    """Decorates a function from a `Graph` to a new one, which then runs on every graph.

    It gets primitives that have been optimized once, and its result is optimized again. Passes run
    in the order of their registration, and one replaces an earlier one of the same name.
    """
    if not (inspect.isfunction(transform) and transform.__name__.isidentifier()):
        raise ExtensionError(f"a pass must be a function with a name, not {transform!r}")
    extensions.passes[transform.__name__] = extensions.checked(transform)
    extensions.note_change()
    return transform
