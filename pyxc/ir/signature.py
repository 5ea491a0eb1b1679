"""What a primitive accepts, read from the annotations of its type rule."""

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyxc.errors import IRError
from pyxc.ir.dims import SymbolicDim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Attributes, Graph


class AttributeKind(NamedTuple):
    name: str
    accepts: Callable[[Any], bool]


def _instance_of(name: str, *classes: type) -> AttributeKind:
    # To Python a bool is an int, but `axis=true` is a mistake.
    excluded = () if bool in classes else bool
    return AttributeKind(name, lambda x: isinstance(x, classes) and not isinstance(x, excluded))


_KINDS: dict[Any, AttributeKind] = {
    bool: _instance_of("bool", bool, np.bool_),
    int: _instance_of("integer", int, np.integer),
    float: _instance_of("float", float, int, np.floating),
    complex: _instance_of("complex", complex, float, int),
    str: _instance_of("string", str),
    types.NoneType: _instance_of("none", types.NoneType),
    int | SymbolicDim: _instance_of("dimension", int, np.integer, SymbolicDim),
    SymbolicDim: _instance_of("symbolic dimension", SymbolicDim),
    DType: _instance_of("dtype", DType),
    Graph: _instance_of("region", Graph),
    np.ndarray: _instance_of("array", np.ndarray),
}


def _kind_of(annotation: Any) -> AttributeKind:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if known := _KINDS.get(annotation) or _KINDS.get(origin):
        return known
    if origin is typing.Literal:
        names = (f'"{each}"' if isinstance(each, str) else str(each) for each in arguments)
        return AttributeKind(" or ".join(names), lambda x: np.isscalar(x) and x in arguments)
    if origin in (types.UnionType, typing.Union):
        choices = [_kind_of(each) for each in arguments]
        name = " or ".join(choice.name for choice in choices)
        return AttributeKind(name, lambda x: any(choice.accepts(x) for choice in choices))
    if origin is Sequence or (origin is tuple and arguments[-1] is ...):
        name, accepts = _kind_of(arguments[0])
        return AttributeKind(
            f"[{name}, ...]", lambda x: isinstance(x, tuple) and all(map(accepts, x))
        )
    if origin is tuple:
        parts = [_kind_of(each) for each in arguments]

        def fits(x: Any) -> bool:
            is_sized = isinstance(x, tuple) and len(x) == len(parts)
            return is_sized and all(part.accepts(each) for part, each in zip(parts, x, strict=True))

        return AttributeKind(f"[{', '.join(part.name for part in parts)}]", fits)
    if hasattr(annotation, "__value__"):  # An alias made by a `type` statement, as numpy's are.
        return _kind_of(annotation.__value__)
    return AttributeKind("any", lambda _: True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Signature:
    """A type rule's positional parameters are operands, and its keyword-only ones attributes."""

    def __init__(self, type_rule: Callable[..., Any]) -> None:
        parameters = inspect.signature(type_rule, eval_str=True).parameters.values()
        named = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        self.operands = [each for each in parameters if each.kind < each.KEYWORD_ONLY]
        self.attributes = {each.name: _kind_of(each.annotation) for each in named}
        self.defaults = {
            each.name: each.default for each in named if each.default is not each.empty
        }
        fixed = [each for each in self.operands if each.kind is not each.VAR_POSITIONAL]
        self._fewest = sum(each.default is each.empty for each in fixed)
        self._most = len(fixed) if fixed == self.operands else None
        self._is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)

    def check(self, op: str, operand_count: int, attributes: Attributes) -> None:
        fewest, most = self._fewest, self._most
        if operand_count < fewest or (most is not None and operand_count > most):
            bound = "at least " if most is None else "" if most == fewest else f"{fewest} to "
            wanted = counted(most or fewest, "operand")
            raise IRError(f"{op} takes {bound}{wanted}, not {operand_count}")
        for name, attribute in attributes.items():
            kind = self.attributes.get(name)
            if kind is None and not self._is_open:
                known = ", ".join(self.attributes) or "none"
                raise IRError(f"{op} has no attribute {name}; it takes {known}")
            if kind is not None and not kind.accepts(attribute):
                raise IRError(f"the attribute {name} of {op} must be: {kind.name}")
        for name, kind in self.attributes.items():
            if name not in attributes and name not in self.defaults:
                raise IRError(f"{op} needs the attribute {name}: {kind.name}")
