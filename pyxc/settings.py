"""`pyxc.config`. A setting that was not assigned takes its value from a `PYXC_*` variable."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, overload

from pyxc.errors import SettingError

T = TypeVar("T")


class _Setting(Generic[T]):
    def __init__(self, parse: Callable[[Any], T], accepted: str, default: Callable[[], T]) -> None:
        self._parse = parse
        self._accepted = accepted
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._variable = f"PYXC_{name.upper()}"

    @overload
    def __get__(self, config: None, owner: type) -> Self: ...
    @overload
    def __get__(self, config: "Config", owner: type) -> T: ...
    def __get__(self, config: "Config | None", owner: type) -> "T | Self":
        if config is None:
            return self
        if self._name in config._assigned:
            return config._assigned[self._name]  # type: ignore[no-any-return]
        text = os.environ.get(self._variable)
        return self._parsed(text, self._variable) if text else self._default()

    def __set__(self, config: "Config", value: T | str) -> None:
        config._assigned[self._name] = self._parsed(value, f"pyxc.config.{self._name}")

    def __delete__(self, config: "Config") -> None:
        config._assigned.pop(self._name, None)

    def _parsed(self, value: object, source: str) -> T:
        try:
            return self._parse(value)
        except (TypeError, ValueError):
            raise SettingError(f"{source} must be {self._accepted}, not {value!r}") from None


def _choice(*choices: str) -> _Setting[str]:
    """A setting whose default is the first choice."""
    accepted = " or ".join(map(repr, choices))
    return _Setting(lambda value: choices[choices.index(value)], accepted, lambda: choices[0])


def _switch() -> _Setting[bool]:
    return _Setting(lambda value: bool(["0", "1", 0, 1].index(value) % 2), "0 or 1", lambda: False)


def _path(value: Any) -> Path:
    return Path(value).expanduser()


def _positive(value: Any) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError(value)
    return float(value)


def _user_cache_dir() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("pyxc")


class Config:
    """pyxc's settings. Assign to one to change it; `del` returns it to its variable or default."""

    __slots__ = ("_assigned",)

    target = _choice("cpu")
    execution = _choice("auto", "compiled", "reference")
    fallback = _choice("warn", "allow", "error")
    cache_dir = _Setting(_path, "a path", _user_cache_dir)
    compile_timeout = _Setting(_positive, "a positive number of seconds", lambda: 600.0)
    cache_megabytes = _Setting(_positive, "a positive number", lambda: 2048.0)
    explain = _switch()
    check = _switch()
    dump_dir: _Setting[Path | None] = _Setting(
        lambda value: None if value is None else _path(value), "a path", lambda: None
    )

    def __init__(self) -> None:
        self._assigned: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={each!r}' for name, each in values_of(self).items())})"


def values_of(settings: Config) -> dict[str, Any]:
    """Every setting's value. It raises if a variable holds one that is not accepted."""
    names = [name for name, each in vars(Config).items() if isinstance(each, _Setting)]
    return {name: getattr(settings, name) for name in names}


config = Config()
