"""The Python state that a captured function read. The capture holds while that is unchanged."""

import dis
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, ModuleType
from typing import Any

import torch

from pyxc.capture import torch_internals
from pyxc.ir.passes.subexpressions import exact_key

_ABSENT = object()
_PLAIN = (bool, int, float, str)


class Guards:
    """Each value is noted when the function first comes near it, and so before it can change it."""

    def __init__(self) -> None:
        # Live views of dicts and lists. Reading them all is one loop in C.
        self._views: list[Collection[Any]] = []
        self._viewed: list[Any] = []
        self._getters: list[Callable[[], Any]] = []
        self._gotten: list[Any] = []
        self._view_names: list[str] = []
        self._getter_names: list[str] = []
        self.modules: dict[torch.nn.Module, bool] = {}

    def hold(self) -> bool:
        now, then = self._current(), self._viewed + self._gotten
        if len(now) != len(then):
            return False
        return all(map(operator.is_, now, then)) or all(map(_is_same, now, then))

    def changes(self) -> Iterator[str]:
        """The names of what differs now."""
        now, then = self._current(), self._viewed + self._gotten
        if len(now) != len(then):
            yield "the attributes of a module, or an optimizer's state"
            return
        for name, new, old in zip(self._view_names + self._getter_names, now, then, strict=True):
            if not _is_same(new, old):
                yield name

    def add_getter(self, name: str, getter: Callable[[], Any]) -> None:
        self._getters.append(getter)
        self._gotten.append(getter())
        self._getter_names.append(name)

    def add_collection(self, owner: str, items: dict[Any, Any] | list[Any]) -> None:
        view = items.values() if isinstance(items, dict) else items
        keys = items if isinstance(items, dict) else range(len(items))
        self._views.append(view)
        self._viewed += view
        self._view_names += (f"{owner}.{key}" if type(key) is str else owner for key in keys)

    def add_module(self, root: torch.nn.Module) -> None:
        if root in self.modules:
            return
        attributes = vars(root)
        # One that is still being built has no flag yet.
        self.modules[root] = attributes.get("training", True)
        for each in (attributes, *torch_internals.module_tables(root)):
            self.add_collection(type(root).__name__, each)
        for child in attributes.get("_modules", {}).values():
            if child is not None:
                self.add_module(child)

    def add_function(self, function: Any, arguments: Iterable[Any]) -> None:
        """Its variables, and the attributes that it names of the objects in them."""
        objects = [*arguments, getattr(function, "__self__", function)]
        names: set[str] = set()
        while function is not None:
            if isinstance(code := getattr(function, "__code__", None), CodeType):
                variables, attributes = _names_in(code)
                names |= attributes
                first = len(self._gotten)
                for name in variables:
                    self.add_getter(name, functools.partial(function.__globals__.get, name))
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                    self.add_getter(name, functools.partial(_contents_of, cell))
                objects += self._gotten[first:]
            function = getattr(function, "__wrapped__", None)
        for each in {id(each): each for each in objects}.values():
            if isinstance(each, torch.nn.Module):
                self.add_module(each)
            elif type(each) in (dict, list):
                self.add_collection(f"a {type(each).__name__} that it uses", each)
            elif hasattr(each, "__dict__") and not isinstance(each, ModuleType | type):
                for name in sorted(names & vars(each).keys()):
                    getter = functools.partial(vars(each).get, name)
                    self.add_getter(f"{type(each).__name__}.{name}", getter)

    def _current(self) -> list[Any]:
        return [*itertools.chain.from_iterable(self._views), *map(operator.call, self._getters)]


def _is_same(new: Any, old: Any) -> bool:
    return new is old or (isinstance(old, _PLAIN) and exact_key(new) == exact_key(old))


def _contents_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


@functools.lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[list[str], frozenset[str]]:
    """The globals and the attributes that it, or a function inside it, uses."""
    kinds = ("LOAD_GLOBAL", "STORE_GLOBAL")
    variables = [each.argval for each in dis.get_instructions(code) if each.opname in kinds]
    attributes = frozenset(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more, named = _names_in(inner)
            variables, attributes = variables + more, attributes | named
    return list(dict.fromkeys(variables)), attributes
