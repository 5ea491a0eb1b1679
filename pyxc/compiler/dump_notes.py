"""What a dump says besides its IR: `<number>.json` for each program, and `graph.json`."""

import dataclasses
import json
import types
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pyxc.errors import PyxcError
from pyxc.ir.shape_env import ShapeEnv


@dataclass
class ProgramNotes:
    """The defaults serve for a dump that has no such file."""

    command: str = ""
    # The line that ended the graph, and why it needed this program.
    line: str = ""
    reason: str = ""
    # Whether it was saved at its first replay, and not for a compile.
    is_replayed: bool = False
    target: str = ""
    codegen: str = ""
    # Values that the symbols had in the run, and those for which the kernels were scheduled.
    sizes: dict[str, int] = field(default_factory=dict)
    typical_sizes: dict[str, int] = field(default_factory=dict)
    # Each kernel's lines, as `file:line`, by its name in `iree.mlir`.
    kernels: dict[str, list[str]] = field(default_factory=dict)
    # The text of each file that the IR points at, as it was in the run.
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def env(self) -> ShapeEnv | None:
        return ShapeEnv(self.sizes, self.typical_sizes) if self.typical_sizes else None


@dataclass
class GraphNotes:
    """They are written when the process exits."""

    runs: int = 0
    state: str = ""


Notes = TypeVar("Notes", ProgramNotes, GraphNotes)


def path_for(stage: Path) -> Path:
    """That of the notes on the program to which a file such as `1.optimized.pxir` belongs."""
    return stage.with_name(f"{stage.name.partition('.')[0]}.json")


def write(path: Path, notes: ProgramNotes | GraphNotes) -> None:
    path.write_text(json.dumps(vars(notes), indent=1), encoding="utf-8")


def read(path: Path, kind: type[Notes]) -> Notes:
    try:
        found = json.loads(path.read_bytes())
        known = {each.name: each.type for each in dataclasses.fields(kind)}
        if not isinstance(found, dict):
            raise ValueError("it is not an object")
        for name in known.keys() & found.keys():
            if not _is_a(found[name], known[name]):
                raise ValueError(f"its {name!r} has the wrong type")
    except FileNotFoundError:
        return kind()
    except (OSError, ValueError) as error:
        raise PyxcError(f"cannot read {path}: {error}") from None
    return kind(**{name: found[name] for name in known.keys() & found.keys()})


def _is_a(value: Any, kind: Any) -> bool:
    if not isinstance(kind, types.GenericAlias):
        return isinstance(value, kind)
    if not isinstance(value, typing.get_origin(kind)):
        return False
    items: Any = value.values() if isinstance(value, dict) else value
    return all(_is_a(each, typing.get_args(kind)[-1]) for each in items)
