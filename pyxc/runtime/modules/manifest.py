"""`manifest.json`, which describes a module. docs/module-format.md specifies each field."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from pyxc.errors import ModuleError
from pyxc.runtime.modules.sizes import Expression

NAME = "manifest.json"
FORMAT = "pyxc-module"
VERSION = 2

# An object with one key, which says what it is: a tensor, a constant or a container of trees.
Tree = dict[str, Any]


class Type(TypedDict):
    dtype: str
    shape: list[Expression]


class Slot(Type):
    """One input or output of a program."""

    kind: Literal["weight", "argument", "state", "size", "seed", "result", "check"]
    name: str


class Argument(TypedDict):
    name: str
    positional: bool
    tree: Tree


class Bounds(TypedDict):
    min: int
    max: int | None


class Check(TypedDict):
    error: str
    message: str


class Entry(TypedDict):
    arguments: list[Argument]
    results: Tree
    sizes: dict[str, Bounds]
    conditions: list[Expression]
    weights: list[Slot]
    inputs: list[Slot]
    outputs: list[Slot]
    checks: list[Check]
    ir: str
    stablehlo: str
    specialization: NotRequired[dict[str, int]]


class Build(TypedDict):
    target: str
    variant: str
    features: list[str]
    system: str | None
    iree: str
    workspaces: dict[str, int | None]
    file: str


class File(TypedDict):
    bytes: int
    sha256: str


class Manifest(TypedDict):
    version: int
    made_with: dict[str, str | None]
    entries: dict[str, Entry]
    state: dict[str, Type]
    weights: str
    programs: list[Build]
    files: dict[str, File]


def to_text(manifest: Manifest) -> str:
    fields = {"format": FORMAT, **manifest}
    return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1, allow_nan=False) + "\n"


def read(folder: Path) -> Manifest:
    fields = read_any_version(folder)
    version = fields.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ModuleError(
            f"{folder} has format version {version}, and this pyxc reads up to {VERSION}; "
            "install a newer pyxc"
        )
    try:
        for name in [*fields["files"], *files_named_by(fields)]:
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ModuleError(f"{folder / NAME} names {name!r}, which is outside its folder")
        is_whole = fields.pop("checksum") == _checksum(fields)
    except (AttributeError, KeyError, TypeError):
        is_whole = False
    if not is_whole:
        raise ModuleError(f"{folder / NAME} is damaged: it does not match its checksum")
    del fields["format"]
    return fields  # type: ignore[no-any-return]


def read_any_version(folder: Path) -> Any:
    """Reads a manifest of any format version, and raises if the folder is not a module."""
    if not (folder / NAME).is_file():
        reason = f"it has no {NAME}" if folder.is_dir() else "there is no such folder"
        raise ModuleError(f"{folder} is not a pyxc module: {reason}")
    try:
        fields = json.loads((folder / NAME).read_bytes())
    except OSError as error:
        raise ModuleError(f"{folder / NAME} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ModuleError(f"{folder / NAME} is damaged: {error}") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ModuleError(f"{folder} is not a pyxc module: its {NAME} is something else's")
    return fields


def files_named_by(manifest: Manifest) -> list[str]:
    texts = [
        name for each in manifest["entries"].values() for name in (each["ir"], each["stablehlo"])
    ]
    return [manifest["weights"], *texts, *(build["file"] for build in manifest["programs"])]


def _checksum(fields: object) -> str:
    return hashlib.sha256(json.dumps(fields, separators=(",", ":")).encode()).hexdigest()
