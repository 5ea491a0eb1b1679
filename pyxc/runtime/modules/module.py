"""What `pyxc.load` returns."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyxc.errors import ArgumentError
from pyxc.runtime.buffers import Array
from pyxc.runtime.modules import choosing, signatures, trees
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.engine import Engine


class Module:
    """An exported model. Each entry point is a method, and calls may come from any thread."""

    def __init__(self, folder: Path, target: str | None) -> None:
        manifest = manifests.read(folder)
        build = choosing.choose(folder, manifest, target)
        self._title = f"{folder} on {choosing.title_of(build)}"
        self._entries = manifest["entries"]
        self._engine = Engine(folder, manifest, build)

    def __repr__(self) -> str:
        return f"<pyxc module {self._title}: {', '.join(self._entries)}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the only entry point, or else the one named `forward`."""
        return self._call(default_entry(list(self._entries)), *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        entries = vars(self).get("_entries", ())
        if name not in entries:
            raise AttributeError(f"the module has no entry point {name}; it has {list(entries)}")
        return functools.partial(self._call, name)

    def reset(self) -> None:
        """Puts the state back to what it was at the export."""
        self._engine.reset()

    def state(self) -> dict[str, Array]:
        """A copy of each buffer that the model writes, by its name."""
        return self._engine.state()

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        entry, seed = self._entries[name], 0
        try:
            if signatures.slots(entry["inputs"], "seed"):
                seed = signatures.seed_from(kwargs.pop("seed", None))
            given, found = signatures.checked(entry, signatures.leaves_of(entry, args, kwargs))
        except ArgumentError as error:
            raise ArgumentError(f"{name}(): {error}") from None
        return trees.put_together(entry["results"], self._engine.run(name, given, found, seed))


def default_entry(names: list[str]) -> str:
    if len(names) > 1 and "forward" not in names:
        raise ArgumentError(f"the module has several entry points, so name one of {names}")
    return "forward" if "forward" in names else names[0]
