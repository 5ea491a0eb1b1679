"""Shows errors as compilers do, and compares them with `expected-error` comments."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyxc.errors import PyxcError
from pyxc.ir.locations import TextPosition, location_of
from pyxc.ir.text import ParseError

# Of a longer line, only this much on each side of the caret is shown.
_REACH = 100

_MARKER = re.compile(r"//\s*(expected-error.*)")
_EXPECTATION = re.compile(r"expected-error\s*(?:@([+-][0-9]{1,9}|above|below))?\s*\{\{(.*)\}\}\s*")


class Diagnostic(NamedTuple):
    position: TextPosition
    message: str

    @classmethod
    def of(cls, error: Exception, fallback: TextPosition) -> "Diagnostic":
        location = location_of(error)
        position = location if isinstance(location, TextPosition) else fallback
        return cls(position, error.reason if isinstance(error, ParseError) else describe(error))

    def render(self, lines: Sequence[str]) -> str:
        """The message, the line of the input that it is about, and a caret."""
        line, column = lines[self.position.line - 1], self.position.column - 1
        start, stop = max(column - _REACH, 0), column + _REACH
        before = "..." * (start > 0) + _printable(line[start:column])
        after = _printable(line[column:stop]) + "..." * (stop < len(line))
        heading, _, details = self.message.partition("\n")
        parts = [f"{self.position}: error: {heading}", before + after, f"{_blank(before)}^"]
        if details:
            parts.append(details)
        if self.position.source:
            parts.append(f"{self.position.source}: note: the op comes from here")
        return "\n".join(parts)


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, PyxcError) else f"{type(error).__name__}: {error}"


def unmet_expectations(
    lines: Sequence[str], file: str, first_line: int, found: Diagnostic | None
) -> Iterator[Diagnostic]:
    """An error for each `expected-error` that `found` does not match, and `found` if unexpected."""
    for index, line in enumerate(lines):
        if not (marker := _MARKER.search(line)):
            continue
        position = TextPosition(file, first_line + index, marker.start(1) + 1)
        if not (expectation := _EXPECTATION.fullmatch(marker[1])):
            yield Diagnostic(position, "write this as expected-error @+1 {{part of the message}}")
            continue
        wanted_line = first_line + _line_meant(lines, index, expectation[1])
        if found and found.position.line == wanted_line and expectation[2] in found.message:
            found = None
        else:
            yield Diagnostic(position, f'expected error "{expectation[2]}" was not produced')
    if found:
        yield found._replace(message=f"unexpected error: {found.message}")


def _line_meant(lines: Sequence[str], index: int, designator: str | None) -> int:
    if designator not in ("above", "below"):
        return index + int(designator or 0)
    step = 1 if designator == "below" else -1
    index += step
    while 0 <= index < len(lines) and lines[index].lstrip().startswith("//"):
        index += step
    return index


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\t" else "?" for each in text)


def _blank(text: str) -> str:
    """White space as wide as `text` is in a terminal."""

    def blank(character: str) -> str:
        if character == "\t":
            return character
        is_wide = unicodedata.east_asian_width(character) in ("W", "F")
        return "" if unicodedata.combining(character) else " " * (1 + is_wide)

    return "".join(map(blank, text))
