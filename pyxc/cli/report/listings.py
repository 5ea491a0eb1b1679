"""The texts that the page shows side by side: a stage's IR, and the source that it came from."""

import json
import linecache
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pyxc.cli.profile import short_name
from pyxc.ir.locations import SourceLine

_LOCATION = re.compile(r' loc\("((?:[^"\\]|\\.)*)":(\d+)(?::\d+)?\)$')
_MLIR_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
_SYMBOL = re.compile(r"@(\w+)")
# A large constant is one line, which would stall a browser.
_MAX_ROW_LENGTH = 4000


class Row(NamedTuple):
    text: str
    lines: list[SourceLine]


class Source(NamedTuple):
    path: str
    name: str
    text: str
    remark: str


def rows_of(stage: Path, kernels: Mapping[str, list[str]]) -> Iterator[Row]:
    """Each line of the file, with its `loc` taken out. IREE's module has only kernels' names."""
    unquoted = _from_json if stage.suffix == ".pxir" else _from_mlir
    served = {name: list(filter(None, map(SourceLine.parse, x))) for name, x in kernels.items()}
    executable: list[SourceLine] = []
    for text in stage.read_text("utf-8-sig", "replace").removesuffix("\n").split("\n"):
        lines = executable
        if found := _LOCATION.search(text):
            text, lines = text[: found.start()], [SourceLine(unquoted(found[1]), int(found[2]))]
        elif symbol := _SYMBOL.search(text):
            lines = served.get(symbol[1], executable)
        if text.startswith("hal.executable.source"):
            executable = lines
        elif text == "} }":
            executable = []
        yield Row(text if len(text) <= _MAX_ROW_LENGTH else f"{text[:_MAX_ROW_LENGTH]} …", lines)


def _from_json(quoted: str) -> str:
    try:
        return str(json.loads(f'"{quoted}"'))
    except ValueError:
        return quoted


def _from_mlir(quoted: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    return _MLIR_ESCAPE.sub(byte, quoted.encode()).decode("utf-8", "replace")


def sources_of(files: Iterable[str], saved: Mapping[str, str]) -> Iterator[Source]:
    """The copy in the dump is preferred, since the IR's line numbers are for that."""
    for file in files:
        linecache.checkcache(file)
        now, remark = "".join(linecache.getlines(file)), ""
        if file not in saved:
            remark = "The dump has no copy of this file, " + (
                "so this is its text today." if now else "and it cannot be read here."
            )
        elif now and now != saved[file]:
            remark = "This file has changed since the run. This is the text that ran."
        yield Source(file, short_name(file), saved.get(file, now), remark)
