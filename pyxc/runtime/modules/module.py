"""What `pyxc.load` returns."""

import functools
import numbers
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pyxc.errors import ArgumentError, SettingError
from pyxc.runtime import threads
from pyxc.runtime.buffers import Array
from pyxc.runtime.modules import choosing, signatures, trees
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.engine import Engine
from pyxc.runtime.modules.manifest import Entry, Manifest

# No entry point has these names. One may have that of any other method, and then hides it.
RESERVED = ("reset", "state")


def load(folder: Path, target: str | None, thread_count: int | None) -> "Module":
    if thread_count is not None:
        if not isinstance(thread_count, numbers.Integral) or thread_count < 1:
            raise SettingError(f"threads must be a positive integer, not {thread_count!r}")
        thread_count = min(int(thread_count), threads.cores())
    manifest = manifests.read(folder)
    build = choosing.choose(folder, manifest, target)
    title = f"{folder} on {choosing.title_of(build)}"
    return Module(title, manifest, Engine(folder, manifest, build, thread_count))


class Module:
    """An exported model. Each entry point is a method, and calls may come from any thread."""

    def __init__(self, title: str, manifest: Manifest, engine: Engine) -> None:
        self._title, self._manifest, self._engine = title, manifest, engine
        self._entries = manifest["entries"]
        for name, entry in self._entries.items():
            # Not a bound method, whose cycle would keep a dropped session's state in memory.
            setattr(self, name, functools.partial(_call, engine, name, entry))

    def __repr__(self) -> str:
        return f"<pyxc module {self._title}: {', '.join(self._entries)}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the only entry point, or else the one named `forward`."""
        return getattr(self, default_entry(list(self._entries)))(*args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        entries = vars(self).get("_entries", ())
        raise AttributeError(f"the module has no entry point {name}; it has {list(entries)}")

    def session(self) -> "Module":
        """A module over the same weights, whose state is its own and starts as at the export."""
        return Module(self._title, self._manifest, self._engine.fork())

    def reset(self) -> None:
        """Puts the state back to what it was at the export."""
        self._engine.reset()

    def state(self) -> dict[str, Array]:
        """A copy of each buffer that the model writes, by its name."""
        return self._engine.state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Copies the arrays into the state of their names. If one does not fit, none is set."""
        self._engine.set_state(signatures.checked_state(self._manifest["state"], state))


def _call(engine: Engine, name: str, entry: Entry, /, *args: Any, **kwargs: Any) -> Any:
    seed = 0
    try:
        if signatures.slots(entry["inputs"], "seed"):
            seed = signatures.seed_from(kwargs.pop("seed", None))
        given, found = signatures.checked(entry, signatures.leaves_of(entry, args, kwargs))
    except ArgumentError as error:
        raise ArgumentError(f"{name}(): {error}") from None
    return trees.put_together(entry["results"], engine.run(name, given, found, seed))


def default_entry(names: list[str]) -> str:
    if len(names) > 1 and "forward" not in names:
        raise ArgumentError(f"the module has several entry points, so name one of {names}")
    return "forward" if "forward" in names else names[0]
