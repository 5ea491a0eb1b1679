"""A record of the Python state that a model can reach, to see what a trace changed and undo it."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from pyxc.capture.fx.exporting import tables
from pyxc.capture.fx.exporting.tables import Entries, Table, is_users_class, tables_of

# Stands for an attribute or an item that is not there.
ABSENT = object()

_PLAIN = (str, bytes, int, float, complex, type(None), range, np.generic, torch.dtype, torch.device)


class Pair(NamedTuple):
    """What a place held, and what it holds now."""

    path: str
    old: Any
    new: Any
    # Whether it lies under a private attribute of a library's object.
    is_internal: bool = False


class Snapshot:
    """Each object is known by its shortest path that avoids optimizers, if any does."""

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        # By identity, as are the objects.
        self.tensors: dict[int, tuple[str, torch.Tensor]] = {}
        self._objects: dict[int, tuple[Any, list[tuple[Table, Entries]]]] = {}
        self._roots = list(roots)
        left, optimizers = deque(self._roots), deque[tuple[str, Any]]()
        while left or optimizers:
            is_last = not left
            path, value = (left or optimizers).popleft()
            if issubclass(type(value), torch.optim.Optimizer) and not is_last:
                optimizers.append((path, value))
            elif issubclass(type(value), torch.Tensor):
                self.tensors.setdefault(id(value), (path, value))
            elif id(value) not in self._objects:
                held = [(table, table.read()) for table in self._tables_of(value)]
                self._objects[id(value)] = value, held
                left += (
                    (self._path_to(path, table, key), each)
                    for table, entries in held
                    for key, each in entries.items()
                    if not issubclass(type(each), _PLAIN)
                )

    def restore(self) -> None:
        self.substitute({})

    def substitute(self, stand_ins: Mapping[int, torch.Tensor]) -> None:
        """Puts all back as it was recorded, but with stand-ins for the tensors of these ids."""

        def replaced(value: Any) -> Any:
            if stand_ins and issubclass(type(value), tuple):
                items = list(map(replaced, value))
                return value if _are_same(items, value) else _tuple_like(value, items)
            return stand_ins.get(id(value), value)

        for _, held in self._objects.values():
            for table, entries in held:
                if table.write:
                    # An optimizer keys its state by the weights.
                    wanted = {stand_ins.get(id(k), k): replaced(x) for k, x in entries.items()}
                    now = table.read()
                    if not (_are_same(now, wanted) and _are_same(now.values(), wanted.values())):
                        table.write(wanted)

    def compare(self) -> Iterator[Pair]:
        """Each place that held a tensor, and each other place whose value has changed.

        A container or an object that was replaced by one of its kind is compared part by part.
        """
        left = deque(Pair(path, root, root) for path, root in self._roots)
        # This keeps the objects alive, since some are temporaries whose ids could be reused.
        seen: dict[tuple[int, int], Pair] = {}
        while left:
            pair = left.popleft()
            _, old, new, _ = pair
            _, held = self._objects.get(id(old), (None, []))
            if id(old) in self.tensors:
                yield pair
            elif not held or not _are_alike(old, new):
                if not _are_equal(old, new):
                    yield pair
            elif seen.setdefault((id(old), id(new)), pair) is pair:
                now = self._tables_of(new)
                if len(now) != len(held):
                    yield pair
                    continue
                for (table, entries), present in zip(held, now, strict=True):
                    parts = present.read()
                    if isinstance(old, list | tuple | deque | set) and len(parts) != len(entries):
                        yield pair._replace(old=list(entries.values()), new=list(parts.values()))
                    else:
                        left += self._parts(pair, table, entries, parts)

    def _tables_of(self, value: Any) -> list[Table]:
        return tables_of(value, any(value is root for _, root in self._roots))

    def _parts(self, whole: Pair, table: Table, old: Entries, new: Entries) -> Iterator[Pair]:
        may_hide = table.style == tables.ATTRIBUTE and not is_users_class(type(whole.old))
        for key in old | new:
            is_internal = whole.is_internal or (may_hide and str(key).startswith("_"))
            path = self._path_to(whole.path, table, key)
            yield Pair(path, old.get(key, ABSENT), new.get(key, ABSENT), is_internal)

    def _path_to(self, path: str, table: Table, key: Any) -> str:
        if table.style == tables.ITEM and isinstance(key, torch.Tensor):
            key = self.tensors.get(id(key), ["<Tensor>"])[0]
        elif table.style == tables.ITEM:
            key = repr(key) if isinstance(key, _PLAIN) else f"<{type(key).__name__}>"
        return table.style.format(path=path, key=key).removeprefix(".")


def _are_same(some: Iterable[Any], others: Iterable[Any]) -> bool:
    return list(map(id, some)) == list(map(id, others))


def _are_alike(old: Any, new: Any) -> bool:
    has_identity = issubclass(type(old), torch.nn.Module | type | ModuleType)
    return old is new or (type(old) is type(new) and not has_identity)


def _are_equal(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, _PLAIN):
        return bool(old == new) if isinstance(old, bytes) else repr(old) == repr(new)
    # A recurrent layer renews its weak references whenever it meets stand-ins for its weights.
    return isinstance(old, weakref.ref)


def _tuple_like(model: Any, items: list[Any]) -> Any:
    return model._make(items) if hasattr(model, "_make") else type(model)(items)
