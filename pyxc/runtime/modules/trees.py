"""Nested arguments and results, as a manifest describes them."""

import collections
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyxc.errors import ArgumentError
from pyxc.runtime.buffers import Array
from pyxc.runtime.modules.manifest import Tree


def take_apart(tree: Tree, given: Any, name: str, leaves: dict[str, Any]) -> None:
    """Flattens an argument, putting the value for each tensor in `leaves` under its name."""
    ((kind, content),) = tree.items()
    if kind == "tensor":
        leaves[content] = given
    elif kind in ("constant", "float"):
        fixed, given = (
            put_together(tree, {}),
            given.item() if isinstance(given, np.generic) else given,
        )
        # Comparing reprs tells 1 from True, and lets NaN equal itself.
        if repr(given) != repr(fixed):
            raise ArgumentError(f"{name} was fixed to {fixed!r} by the export, but is {given!r}")
    elif kind in ("tuple", "list"):
        if not isinstance(given, tuple | list) or len(given) != len(content):
            raise ArgumentError(f"{name} must be a {kind} of {len(content)}, not {_sort_of(given)}")
        for position, (part, each) in enumerate(zip(content, given, strict=True)):
            take_apart(part, each, f"{name}[{position}]", leaves)
    else:
        parts = dict(content)
        if kind == "namedtuple" and isinstance(given, tuple) and len(given) == len(parts):
            given = dict(zip(getattr(given, "_fields", parts), given, strict=True))
        if not isinstance(given, Mapping) or given.keys() != parts.keys():
            raise ArgumentError(f"{name} must be a dict of {list(parts)}, not {_sort_of(given)}")
        for key, part in parts.items():
            take_apart(part, given[key], f"{name}[{key!r}]", leaves)


def put_together(tree: Tree, leaves: Mapping[str, Array]) -> Any:
    ((kind, content),) = tree.items()
    match kind:
        case "tensor":
            return leaves[content]
        case "number":
            return leaves[content].item()
        case "constant":
            return content
        case "float":
            return float(content)
        case "tuple" | "list":
            parts = [put_together(part, leaves) for part in content]
            return parts if kind == "list" else tuple(parts)
    named = {key: put_together(part, leaves) for key, part in content}
    return named if kind == "dict" else _named_tuple(tuple(named))(**named)


def tensors_in(tree: Tree) -> list[str]:
    ((kind, content),) = tree.items()
    if not isinstance(content, list):
        return [content] if kind in ("tensor", "number") else []
    parts = content if kind in ("tuple", "list") else [part for _, part in content]
    return [name for part in parts for name in tensors_in(part)]


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Results", fields)


def _sort_of(given: Any) -> str:
    if isinstance(given, Mapping):
        return f"a dict of {list(given)}"
    kind = type(given).__name__
    return f"a {kind} of {len(given)}" if isinstance(given, tuple | list) else kind
