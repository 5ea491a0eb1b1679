"""Weak containers that run no Python code when an object dies.

Those of `weakref` do, and an interrupt that lands in such a callback is lost.
"""

import weakref
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class WeakSet(Generic[Key]):
    def __init__(self) -> None:
        self._references: set[weakref.ref[Key]] = set()

    def add(self, item: Key) -> None:
        self._references.add(weakref.ref(item, self._references.discard))

    def __contains__(self, item: Key) -> bool:
        return weakref.ref(item) in self._references

    def __iter__(self) -> Iterator[Key]:
        items = [each() for each in self._references.copy()]
        return (each for each in items if each is not None)


class WeakKeys(Generic[Key, Value]):
    def __init__(self) -> None:
        self._values: dict[weakref.ref[Key], Value] = {}

    def get(self, key: Key) -> Value | None:
        return self._values.get(weakref.ref(key))

    def setdefault(self, key: Key, value: Value) -> Value:
        return self._values.setdefault(weakref.ref(key, self._values.pop), value)

    def items(self) -> list[tuple[Key, Value]]:
        pairs = [(reference(), value) for reference, value in self._values.copy().items()]
        return [(key, value) for key, value in pairs if key is not None]

    def __iter__(self) -> Iterator[Key]:
        return (key for key, _ in self.items())


class WeakValues(Generic[Key, Value]):
    """Weak values. Hashing may run Python code, so dead entries stay until the table doubles."""

    def __init__(self) -> None:
        self._references: dict[Key, weakref.ref[Value]] = {}
        self._sweep_at = 256

    def get(self, key: Key) -> Value | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def setdefault(self, key: Key, value: Value) -> Value:
        if (known := self.get(key)) is not None:
            return known
        if len(self._references) >= self._sweep_at:
            for old, reference in self._references.copy().items():
                if reference() is None:
                    self._references.pop(old, None)
            self._sweep_at = 256 + 2 * len(self._references)
        self._references[key] = weakref.ref(value)
        return value
