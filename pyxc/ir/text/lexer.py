"""Splits text into tokens, and steps through them."""

import bisect
import itertools
import re
from collections.abc import Callable
from typing import TypeVar

from pyxc.errors import IRError
from pyxc.ir.locations import TextPosition, blame

T = TypeVar("T")

# Brackets and regions are read by recursion, so this keeps clear of Python's own limit.
MAX_NESTING = 64

NEWLINE = "\n"
END = "<end>"

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_TOKEN = re.compile(
    r"""
      %[\w.]+                                            # value
    | [^\W\d][\w.]*                                      # word
    | 0[xX][0-9a-fA-F]+                                  # a float's bits
    | (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?   # number
    | "(?:[^"\\]|\\.)*+"?                                # string, perhaps left open
    | //.*                                               # comment
    | [^\s\ufeff]                                        # punctuation, or a stray character
    """,
    re.VERBOSE,
)


class ParseError(IRError):
    """Text is not a graph in the text form."""

    def __init__(self, reason: str, position: TextPosition) -> None:
        super().__init__(reason, position)
        self.reason = reason
        self.position = position
        blame(self, position)

    def __str__(self) -> str:
        return f"{self.position}: {self.reason}"


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this breaks only where an editor does."""
    return _LINE_BREAK.split(text.removeprefix("\ufeff"))


def is_word(token: str) -> bool:
    return token[0].isalpha() or token[0] == "_"


def is_value(token: str) -> bool:
    return token[0] == "%" and len(token) > 1


class Tokens:
    """A cursor over tokens. They are plain strings; a position is worked out when asked for."""

    def __init__(self, text: str, file: str, first_line: int) -> None:
        self._file = file
        self._first_line = first_line
        self._lines = split_lines(text)
        self._line_starts: list[int] = []
        self._tokens: list[str] = []
        for line in self._lines:
            self._line_starts.append(len(self._tokens))
            found = _TOKEN.findall(line)
            if found and found[-1].startswith("//"):
                found.pop()
            if found:
                self._tokens += found
                self._tokens.append(NEWLINE)
        self._tokens += [END, END]
        self._depth = 0
        self.index = 0
        self.current = self._tokens[0]

    @property
    def following(self) -> str:
        return self._tokens[self.index + 1]

    def take(self) -> str:
        token = self.current
        if token is not END:
            self.index += 1
            self.current = self._tokens[self.index]
        return token

    def accept(self, token: str) -> bool:
        if self.current != token:
            return False
        self.take()
        return True

    def expect(self, token: str, purpose: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}' {purpose}")

    def separated(self, read: Callable[[], T]) -> list[T]:
        """One or more items. A line may break after a comma."""
        items = [read()]
        while self.accept(","):
            self.accept(NEWLINE)
            items.append(read())
        return items

    def enclosed(self, brackets: str, read: Callable[[], T]) -> list[T]:
        """Any number of items between two brackets, on any number of lines."""
        opener, closer = brackets[0], brackets[1]
        self.descend(opener)
        self.accept(NEWLINE)
        items = []
        while self.current != closer:
            items.append(read())
            if self.current == NEWLINE and self.following == closer:
                self.take()
            elif self.accept(","):
                self.accept(NEWLINE)
            elif self.current != closer:
                raise self.expected(f"',' or '{closer}'")
        self.ascend(closer)
        return items

    def descend(self, opener: str) -> None:
        if self.current != opener:
            raise self.expected(f"'{opener}'")
        if self._depth == MAX_NESTING:
            raise self.error(f"brackets and regions may nest at most {MAX_NESTING} deep")
        self._depth += 1
        self.take()

    def ascend(self, closer: str) -> None:
        if not self.accept(closer):
            raise self.expected(f"'{closer}'")
        self._depth -= 1

    def expected(self, wanted: str) -> ParseError:
        return self.error(f"expected {wanted}, found {_described(self.current)}")

    def error(self, reason: str, index: int | None = None) -> ParseError:
        return ParseError(reason, self.position(self.index if index is None else index))

    def position(self, index: int) -> TextPosition:
        # The end of the input is shown at the end of the last line that holds a token.
        index = min(index, len(self._tokens) - 3)
        if index < 0:
            return TextPosition(self._file, self._first_line, 1)
        line = bisect.bisect_right(self._line_starts, index) - 1
        is_newline = self._tokens[index] == NEWLINE
        skipped = index - self._line_starts[line] - is_newline
        match = next(itertools.islice(_TOKEN.finditer(self._lines[line]), skipped, None))
        column = match.end() if is_newline else match.start()
        return TextPosition(self._file, self._first_line + line, column + 1)


def shortened(token: str) -> str:
    return token if len(token) <= 40 else f"{token[:40]}..."


def _described(token: str) -> str:
    if token in (NEWLINE, END):
        return "the end of the line" if token == NEWLINE else "the end of the input"
    if "\udc80" <= token <= "\udcff":
        return f"the byte 0x{ord(token[0]) & 0xFF:02X}, which is not UTF-8"
    if token == "\x1b":
        return "a terminal's colour code"
    if len(token) == 1 and not (token.isascii() and token.isprintable()):
        return f"the character U+{ord(token):04X}"
    return f"'{shortened(token)}'"
