"""Numbers as text and back, exact to the bit."""

import math
from typing import Any

import numpy as np

from pyxc.errors import IRError
from pyxc.ir.dtypes import Array
from pyxc.ir.text.lexer import Tokens, shortened

NumpyType = np.dtype[Any]


def element_text(element: Array) -> str:
    """The shortest text that `read_element` turns back into this 0-d array."""
    dtype = element.dtype
    if dtype.kind in "biu":
        return str(element).lower()
    if dtype.kind == "c":
        return f"complex({element_text(element.real)}, {element_text(element.imag)})"
    with np.errstate(all="ignore"):
        # Reading rounds twice, to f64 and then to the dtype, which spoils a few short forms.
        for text in (str(element[()]), repr(float(element))):
            if np.array(float(text)).astype(dtype).tobytes() == element.tobytes():
                return repr(float(text))
    return f"0x{int(element.view(f'u{dtype.itemsize}')):X}"


def take_literal(tokens: Tokens) -> str:
    """The text of one real number or truth value, with its sign."""
    sign = "-" if tokens.accept("-") else ""
    token = tokens.current
    if not (is_float(token) or is_integer(token) or (token in ("true", "false") and not sign)):
        raise tokens.expected("a number")
    return sign + tokens.take()


def is_integer(token: str) -> bool:
    return token.isdigit() and token.isascii()


def is_float(token: str) -> bool:
    starts_as_number = token[0] in "0123456789." and token != "."
    return (starts_as_number and not token.isdigit()) or token in ("inf", "nan")


def read_integer(literal: str) -> int:
    digits = literal.removeprefix("-").lstrip("0") or "0"
    if len(digits) > 20 or int(digits) >= 2**64:
        raise IRError(f"{shortened(literal)} does not fit in 64 bits")
    return -int(digits) if literal[0] == "-" else int(digits)


def read_element(literal: str, dtype: NumpyType) -> Array:
    """A real literal as a 0-d array. It may be rounded, but never wraps or overflows."""
    if dtype.kind == "b":
        if literal not in ("true", "false", "0", "1"):
            raise IRError(f"expected true or false, found '{shortened(literal)}'")
        return np.array(literal in ("true", "1"))
    if dtype.kind in "iu":
        if not is_integer(literal.removeprefix("-")):
            raise IRError(f"expected an integer, found '{shortened(literal)}'")
        limits = np.iinfo(dtype)
        if not limits.min <= (number := read_integer(literal)) <= limits.max:
            raise IRError(f"{number} is outside the range {limits.min} to {limits.max}")
        return np.array(number, dtype)
    if literal in ("true", "false"):
        raise IRError(f"expected a number, found '{literal}'")
    return _from_bits(literal, dtype) if "x" in literal.lower() else _from_decimal(literal, dtype)


def _from_bits(literal: str, dtype: NumpyType) -> Array:
    if literal[0] == "-":
        raise IRError("a hexadecimal number gives a float's bits, so it takes no sign")
    if (bits := int(literal, 16)) >> 8 * dtype.itemsize:
        raise IRError(f"{shortened(literal)} does not fit in {8 * dtype.itemsize} bits")
    return np.array(bits, f"u{dtype.itemsize}").view(dtype)


def _from_decimal(literal: str, dtype: NumpyType) -> Array:
    with np.errstate(all="ignore"):
        element = np.array(float(literal)).astype(dtype)
    if math.isinf(element) and not literal.endswith("inf"):
        raise IRError(f"{shortened(literal)} is too large for {dtype.name}; write inf to mean that")
    return element
