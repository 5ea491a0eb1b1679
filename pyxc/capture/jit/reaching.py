"""Finds the Python state that a function can reach by name, and guards it.

The walk starts from the function's variables and arguments. From any object it follows the
attributes that the user's code names, and it reads the code of each function that it meets.
"""

import functools
import inspect
import random
from collections import deque
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from pyxc.capture.core.references import contents_of, delegates_of, is_users, names_in
from pyxc.capture.jit.guards import Guards

# Python and PyTorch call these without the user's code naming them.
_IMPLICIT = frozenset({"forward", "__call__", "__getitem__", "__getattr__", "__wrapped__"})
# Of a longer container only the length is guarded, and of a larger array nothing.
_MAX_ITEMS = 256
_GENERATORS: dict[type, Callable[[Any], str]] = {
    random.Random: lambda each: repr(hash(each.getstate())),
    np.random.Generator: lambda each: repr(each.bit_generator.state),
    np.random.RandomState: lambda each: repr(each.get_state()[2:]) + each.get_state()[1].data.hex(),
}


class Walk:
    def __init__(self, guards: Guards, function: Any, arguments: Iterable[Any]) -> None:
        # Whether the code can reach Python's or numpy's global generator.
        self.may_use_rng = False
        self._guards, self._names = guards, set(_IMPLICIT)
        self._function = inspect.unwrap(getattr(function, "__func__", function))
        self._seen: dict[int, Any] = {}
        # Each object with attributes, and the names that have been followed from it.
        self._owners: list[tuple[str, Any, set[str]]] = []
        self._left = [("an argument", each) for each in arguments] + [("it", function)]
        while self._left:
            while self._left:
                self._visit(*self._left.pop())
            for title, table, followed in self._owners:
                for name in sorted((table.keys() & self._names) - followed):
                    followed.add(name)
                    self._follow(f"{title}.{name}", functools.partial(table.get, name))

    def _follow(self, title: str, getter: Callable[[], Any]) -> None:
        self._guards.add_getter(title, getter)
        self._left.append((title, getter()))

    def _visit(self, title: str, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, torch.Tensor | str | int | float | None):
            return
        self._seen[id(value)] = value
        if isinstance(value, dict | list | tuple | deque):
            self._visit_container(title, value)
        elif isinstance(value, np.ndarray):
            if value.size <= _MAX_ITEMS:
                self._guards.add_getter(title, value.tobytes)
        elif isinstance(value, functools.partial):
            self._left += [(title, each) for each in delegates_of(value).values()]
        elif type(value) in _GENERATORS:
            self._guards.add_getter(title, functools.partial(_GENERATORS[type(value)], value))
        else:
            self._visit_object(title, value)

    def _visit_container(self, title: str, items: Any) -> None:
        if len(items) > _MAX_ITEMS:
            self._guards.add_getter(title, items.__len__)
            return
        self._guards.add_collection(title, items)
        self._left += [(title, x) for x in (items.values() if isinstance(items, dict) else items)]

    def _visit_object(self, title: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            self.may_use_rng |= value in (random, np, np.random)
            if not is_users(getattr(value, "__file__", None)):
                return
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, type):
            self._left += [(each.__name__, each) for each in value.__bases__]
        elif isinstance(value, torch.nn.Module):
            self._guards.add_module(value)
            self._left += [(type(each).__name__, each) for each in value.children()]
        self._left += [(title, each) for each in delegates_of(value).values()]
        # An optimizer's own code is followed on a tape instead.
        if not isinstance(value, torch.optim.Optimizer | type):
            self._left.append((type(value).__name__, type(value)))
        if (table := getattr(value, "__dict__", None)) is not None:
            self._owners.append((title, table, set()))

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        # The jitted function itself is inspected even if it is library code.
        if not is_users(code.co_filename) and function is not self._function:
            return
        variables, attributes = names_in(code)
        self._names |= attributes
        for name in variables:
            self._follow(name, functools.partial(function.__globals__.get, name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._follow(name, functools.partial(contents_of, cell))
        self._left += [("a default", each) for each in function.__defaults__ or ()]
