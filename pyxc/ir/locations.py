"""Where a node came from, so that an error or a profile can point at it."""

from typing import NamedTuple


class SourceLine(NamedTuple):
    """A place in the program that was compiled. Column 0 means the whole line."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")

    @staticmethod
    def parse(text: str) -> "SourceLine | None":
        """None unless the text is `file:line`."""
        file, _, line = text.rpartition(":")
        return SourceLine(file, int(line)) if file and line.isdecimal() else None


class TextPosition(NamedTuple):
    """A place in IR text. `source` is what the op there gives in its `loc(...)`."""

    file: str
    line: int
    column: int
    source: SourceLine | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


Location = SourceLine | TextPosition


def source_of(location: Location | None) -> SourceLine | None:
    return location.source if isinstance(location, TextPosition) else location


def blame(error: BaseException, location: Location | None) -> None:
    """Attaches a location to an error of any type. The first, innermost location is kept."""
    if location is not None:
        vars(error).setdefault("ir_location", location)


def location_of(error: BaseException) -> Location | None:
    return vars(error).get("ir_location")
