"""Reads the input and writes the output."""

import codecs
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pyxc.errors import PyxcError

SEPARATOR = "// -----"

_SEPARATOR_LINE = re.compile(r"\s*// ?-----\s*")
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def read_text(path: str) -> str:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise PyxcError(f"cannot read {path}: {error.strerror}") from None
    for encoding, marks in _MARKS.items():
        if data.startswith(marks):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                raise PyxcError(f"cannot read {path} as {encoding}: {error.reason}") from None
    # Bytes that are not UTF-8 do no harm in a comment, and the parser refuses them elsewhere.
    return data.decode("utf-8", "surrogateescape")


def split_parts(lines: Sequence[str]) -> Iterator[tuple[int, Sequence[str]]]:
    """The lines between separators, each part with the number of its first line."""
    breaks = [index for index, line in enumerate(lines) if _SEPARATOR_LINE.fullmatch(line)]
    for before, after in zip([-1, *breaks], [*breaks, len(lines)], strict=True):
        if any(line.strip() for line in lines[before + 1 : after]) or not breaks:
            yield before + 2, lines[before + 1 : after]


def write(path: str, data: bytes) -> None:
    if path == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise PyxcError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    """Writes a temporary file and renames it, so that a full disk cannot leave a partial file."""
    draft = path.with_name(f".pyxc-opt-{os.getpid()}.tmp")
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
