"""One way to read and write what any Python object holds: items, attributes or variables."""

import argparse
import functools
import sys
from collections import OrderedDict, UserDict, UserList, deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from pyxc.capture.core import module_internals
from pyxc.capture.core.references import contents_of, delegates_of, is_users, names_in

Entries = dict[Any, Any]

# Their objects, such as loggers, queues and data loaders, hold no model's state, and other threads
# may be using them.
_OPAQUE = (sys.stdlib_module_names - {"builtins"}) | {"numpy", "pyxc", "sympy", "torch"}
_HOLDERS = (
    *(torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler),
    *(SimpleNamespace, argparse.Namespace, UserDict, UserList),
)
# A larger array is taken to be data, which would cost too much to copy.
_MAX_ARRAY_BYTES = 1 << 24

# How a table's keys are written after the path of its object.
ITEM, ATTRIBUTE, VARIABLE, WHOLE = "{path}[{key}]", "{path}.{key}", "{key}", "{path}"


class Table(NamedTuple):
    style: str
    read: Callable[[], Entries]
    # None if the entries cannot be changed.
    write: Callable[[Entries], object] | None = None


def tables_of(value: Any, is_root: bool = False) -> list[Table]:
    """Of a library's functions, only the one that is exported has its globals followed."""
    kind = type(value)
    if issubclass(kind, torch.Tensor | ModuleType | torch.utils.data.Dataset):
        return []
    if issubclass(kind, type):
        return list(_of_class(value))
    if kind is FunctionType:
        return list(_of_function(value, is_root))
    if delegates_of(value):
        return [Table(WHOLE, lambda: delegates_of(value), _partial_writer(value))]
    return [*_of_container(value), *_of_instance(value)]


def is_users_class(kind: type) -> bool:
    # A class that is defined in a notebook has no file.
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return is_users(file) or (file is None and kind.__module__ not in sys.stdlib_module_names)


def _of_container(value: Any) -> Iterator[Table]:
    kind = type(value)
    if issubclass(kind, dict):
        yield _of_dict(ITEM, value)
    elif issubclass(kind, tuple):
        yield Table(ITEM, lambda: dict(enumerate(value)))
    elif issubclass(kind, list | deque):
        yield Table(ITEM, lambda: dict(enumerate(value)), functools.partial(_refill, value))
    elif issubclass(kind, set):
        yield Table(WHOLE, lambda: {id(x): x for x in value}, functools.partial(_refill, value))
    elif kind is np.ndarray and value.nbytes <= _MAX_ARRAY_BYTES and not value.dtype.hasobject:
        yield Table(WHOLE, lambda: {0: value.tobytes()}, functools.partial(_overwrite, value))


def _of_instance(value: Any) -> Iterator[Table]:
    kind: type = type(value)
    if str(kind.__module__).partition(".")[0] in _OPAQUE and not issubclass(kind, _HOLDERS):
        return
    if issubclass(kind, torch.nn.Module):
        yield from (_of_dict(ATTRIBUTE, each) for each in module_internals.member_tables(value))
    if kind.__dictoffset__:
        yield _of_dict(ATTRIBUTE, object.__getattribute__(value, "__dict__"))
    if slots := _slots_of(kind):
        yield _of_slots(value, slots)
    if is_users_class(kind):
        yield Table(VARIABLE, lambda: {kind.__name__: kind})


def _of_class(kind: type) -> Iterator[Table]:
    def read() -> Entries:
        # Python itself adds some special names as it needs them.
        pairs = vars(kind).items()
        return {name: x for name, x in pairs if name[:2] != "__" or type(x) is FunctionType}

    if is_users_class(kind):
        put, remove = functools.partial(setattr, kind), functools.partial(delattr, kind)
        yield _by_key(ATTRIBUTE, read, put, remove)
        yield Table(VARIABLE, lambda: {each.__name__: each for each in kind.__bases__})


def _of_function(function: FunctionType, is_root: bool) -> Iterator[Table]:
    code = function.__code__
    cells: dict[str, CellType] = dict(
        zip(code.co_freevars, function.__closure__ or (), strict=True)
    )

    def fill(name: str, value: Any) -> None:
        cells[name].cell_contents = value

    def defaults() -> Entries:
        return {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__")}

    yield Table(WHOLE, lambda: {0: code})
    yield _by_key(VARIABLE, lambda: {n: contents_of(x) for n, x in cells.items()}, fill, cells.pop)
    yield _of_dict(ATTRIBUTE, vars(function))
    if is_root or is_users(code.co_filename):
        yield _by_key(ATTRIBUTE, defaults, functools.partial(setattr, function), cells.pop)
        variables, attributes = names_in(code)
        yield _of_names(function.__globals__, variables)
        named = [*map(function.__globals__.get, variables), *map(contents_of, cells.values())]
        for each in named:
            if type(each) is ModuleType and is_users(vars(each).get("__file__")):
                yield _of_names(vars(each), sorted(attributes))


def _of_names(table: Entries, names: list[str]) -> Table:
    def read() -> Entries:
        return {name: table[name] for name in names if name in table}

    return _by_key(VARIABLE, read, table.__setitem__, table.pop)


def _of_dict(style: str, table: Entries) -> Table:
    # A subclass may refuse changes, or do more than store them.
    base: Any = OrderedDict if isinstance(table, OrderedDict) else dict

    def write(entries: Entries) -> None:
        if list(map(id, base.keys(table))) != list(map(id, entries)):
            base.clear(table)
        for key, value in entries.items():
            base.__setitem__(table, key, value)

    return Table(style, lambda: dict(base.items(table)), write)


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: type) -> dict[str, Any]:
    tables = (vars(each) for each in kind.__mro__ if "__slots__" in vars(each))
    return {n: x for table in tables for n, x in table.items() if type(x) is MemberDescriptorType}


def _of_slots(value: Any, slots: dict[str, Any]) -> Table:
    def read() -> Entries:
        return {name: slots[name].__get__(value) for name in slots if _is_set(slots[name], value)}

    return _by_key(
        ATTRIBUTE,
        read,
        lambda name, new: slots[name].__set__(value, new),
        lambda name: slots[name].__delete__(value),
    )


def _is_set(slot: Any, value: Any) -> bool:
    try:
        slot.__get__(value)
    except AttributeError:
        return False
    return True


def _by_key(
    style: str,
    read: Callable[[], Entries],
    put: Callable[[Any, Any], object],
    remove: Callable[[Any], object],
) -> Table:
    def write(entries: Entries) -> None:
        now = read()
        for key in now.keys() - entries.keys():
            remove(key)
        for key, value in entries.items():
            if key not in now or now[key] is not value:
                put(key, value)

    return Table(style, read, write)


def _refill(items: Any, entries: Entries) -> None:
    items.clear()
    (items.update if isinstance(items, set) else items.extend)(entries.values())


def _overwrite(array: Any, entries: Entries) -> None:
    if array.tobytes() != entries[0]:
        array[...] = np.frombuffer(entries[0], array.dtype).reshape(array.shape)


def _partial_writer(value: Any) -> Callable[[Entries], object] | None:
    if not isinstance(value, functools.partial):
        return None
    call: Any = value
    return lambda entries: call.__setstate__((*entries.values(), vars(call)))
