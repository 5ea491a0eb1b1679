"""The text form of the IR, which docs/ir.md describes."""

from pyxc.ir.text.dot import to_dot
from pyxc.ir.text.lexer import ParseError
from pyxc.ir.text.parser import FORMAT_VERSION, parse, parse_unchecked
from pyxc.ir.text.printer import to_text

__all__ = ["FORMAT_VERSION", "ParseError", "parse", "parse_unchecked", "to_dot", "to_text"]
