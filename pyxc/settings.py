"""`pyxc.config`. A setting that was not assigned takes its value from a `PYXC_*` variable."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, overload

from pyxc.errors import SettingError
from pyxc.support import interrupts

T = TypeVar("T")

TARGET_NAMES = ("cpu", "vulkan", "cuda")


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
        config._assigned[self._name] = self._accepted_in(config, value)

    def __delete__(self, config: "Config") -> None:
        if self._name not in config._fixed:
            config._assigned.pop(self._name, None)

    def _accepted_in(self, config: "Config", value: object) -> T:
        parsed = self._parsed(value, f"pyxc.config.{self._name}")
        if self._name in config._fixed and parsed != (fixed := config._assigned[self._name]):
            raise SettingError(
                f"the device's {self._name} is {fixed!r}, and a process has only one; "
                f"start another for {parsed!r}"
            )
        return parsed

    def _parsed(self, value: object, source: str) -> T:
        try:
            return self._parse(value)
        except (TypeError, ValueError) as error:
            interrupts.pass_on(error)
            raise SettingError(f"{source} must be {self._accepted}, not {value!r}") from None


def _choice(*choices: str, default: Callable[[], str] | None = None) -> _Setting[str]:
    """Unless it is told otherwise, its default is the first choice."""
    accepted = " or ".join(map(repr, choices))
    return _Setting(
        lambda value: choices[choices.index(value)], accepted, default or (lambda: choices[0])
    )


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

    __slots__ = ("_assigned", "_fixed")

    target = _choice(*TARGET_NAMES)
    gpu: _Setting[str | None] = _Setting(
        lambda value: None if value is None else str(value), "a number or a name", lambda: None
    )
    # On a GPU, a replay would bring every tensor back to the host.
    execution = _choice(
        "auto",
        "compiled",
        "reference",
        default=lambda: "auto" if config.target == "cpu" else "compiled",
    )
    codegen = _choice("kernels", "stablehlo")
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
        self._fixed: set[str] = set()

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={each!r}' for name, each in values_of(self).items())})"


def values_of(settings: Config) -> dict[str, Any]:
    """Every setting's value. It raises if a variable holds one that is not accepted."""
    names = [name for name, each in vars(Config).items() if isinstance(each, _Setting)]
    return {name: getattr(settings, name) for name in names}


def fix_target(name: str, try_out: Callable[[str], object]) -> None:
    """For the rest of the process. If `try_out` raises, another can still be chosen."""
    try_out(Config.target._accepted_in(config, name))
    config.target = name
    config._fixed.add("target")


config: Config = Config()
