"""The Python state that a captured function read. The capture holds while that is unchanged."""

import itertools
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from pyxc.capture.core import module_internals
from pyxc.ir.passes.subexpressions import exact_key

_PLAIN = (bool, int, float, str, bytes)


class Guards:
    """Each value is saved when the function can first reach it, so before it can be changed."""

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
        return all(map(operator.is_, now, then)) or all(map(is_same, now, then))

    def changes(self) -> Iterator[str]:
        """The names of what differs now."""
        now, then = self._current(), self._viewed + self._gotten
        if len(now) != len(then):
            yield "the attributes of a module, or an optimizer's state"
            return
        for name, new, old in zip(self._view_names + self._getter_names, now, then, strict=True):
            if not is_same(new, old):
                yield name

    def add_getter(self, name: str, getter: Callable[[], Any]) -> None:
        self._getters.append(getter)
        self._gotten.append(getter())
        self._getter_names.append(name)

    def add_collection(self, owner: str, items: Collection[Any]) -> None:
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
        for each in (attributes, *module_internals.module_tables(root)):
            self.add_collection(type(root).__name__, each)
        for child in attributes.get("_modules", {}).values():
            if child is not None:
                self.add_module(child)

    def _current(self) -> list[Any]:
        return [*itertools.chain.from_iterable(self._views), *map(operator.call, self._getters)]


def is_same(new: Any, old: Any) -> bool:
    return new is old or (isinstance(old, _PLAIN) and exact_key(new) == exact_key(old))
