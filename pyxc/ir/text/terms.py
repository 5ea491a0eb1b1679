"""Reads the parts of an op: types, dimensions, arrays and other attributes."""

import itertools
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pyxc.errors import IRError
from pyxc.ir.dims import Dim, symbol
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.text import numbers
from pyxc.ir.text.lexer import MAX_NESTING, Tokens, is_value, is_word
from pyxc.ir.types import TensorType

T = TypeVar("T")

MAX_CONSTANT_ELEMENTS = 2**18
MAX_RANK = 64
# Products of sums are multiplied out, so a short expression can stand for a huge one.
MAX_DIMENSION_LENGTH = 1000

_DTYPES = dict(DType.__members__)
_NAMED_VALUES = {"none": None, "true": True, "false": False, **_DTYPES}
_RESERVED = {*_NAMED_VALUES, "inf", "nan", "floordiv"}
_OPERATORS = ("+", "-", "*", "floordiv")
_F64 = DType.f64.numpy

# An element's token index, and its real and perhaps imaginary literal.
_Element = tuple[int, list[str]]


def is_symbol(token: str) -> bool:
    return token.isidentifier() and is_word(token) and token not in _RESERVED


class TermReader:
    """`read_operand` is called at each `%value` or `scalar(%value)` inside an attribute."""

    def __init__(self, tokens: Tokens, read_operand: Callable[[], Any]) -> None:
        self._tokens = tokens
        self._read_operand = read_operand
        self._types: dict[TensorType, TensorType] = {}

    def type(self) -> TensorType:
        tokens = self._tokens
        if tokens.current not in _DTYPES:
            raise tokens.expected(f"a type such as f32[2, 3] (the dtypes are {', '.join(_DTYPES)})")
        start, dtype = tokens.index, _DTYPES[tokens.take()]
        if tokens.current != "[":
            raise tokens.expected(f"a shape, as in {dtype}[2, 3] or the scalar {dtype}[]")
        type_ = TensorType(dtype, tuple(tokens.enclosed("[]", self._dimension)))
        if type_.rank > MAX_RANK:
            raise tokens.error(f"a type may have at most {MAX_RANK} axes", start)
        return self._types.setdefault(type_, type_)

    def attribute(self) -> Any:
        tokens = self._tokens
        token, following = tokens.current, tokens.following
        if token == "[":
            return tuple(tokens.enclosed("[]", self.attribute))
        if token in _NAMED_VALUES:
            return _NAMED_VALUES[tokens.take()]
        if token[0] == '"':
            return self.string()
        if is_value(token) or (token, following) == ("scalar", "("):
            return self._read_operand()
        if (token, following) == ("dense", "("):
            return self._dense()
        if (token, following) == ("complex", "("):
            return complex(self._cast(self._element(), np.dtype(np.complex128)))
        if numbers.is_float(following if token == "-" else token):
            return float(self._cast(self._element(), _F64))
        if not (token in ("-", "(") or numbers.is_integer(token) or is_symbol(token)):
            raise tokens.expected("an attribute's value")
        return self._dimension()

    def string(self) -> str:
        tokens = self._tokens
        if tokens.current[0] != '"':
            raise tokens.expected("a string")
        if re.search("[\udc80-\udcff]", tokens.current):
            raise tokens.error("this string is not UTF-8; save the file as UTF-8")
        try:
            text: str = json.loads(tokens.current, strict=False)
        except json.JSONDecodeError as error:
            is_open = error.msg.startswith("Unterminated")
            fault = "has no closing quote" if is_open else "has an escape that JSON does not"
            raise tokens.error(f"this string {fault}") from None
        tokens.take()
        return text

    def integer(self) -> int:
        tokens = self._tokens
        if not numbers.is_integer(tokens.current):
            raise tokens.expected("an integer")
        return self._at(tokens.index, numbers.read_integer, tokens.take())

    def array(self) -> Array:
        """Elements in row-major order, then the type that gives them their shape."""
        tokens, start = self._tokens, self._tokens.index
        count = itertools.count(1)

        def within_limit() -> _Element:
            if next(count) > MAX_CONSTANT_ELEMENTS:
                limit = f"a constant may hold at most {MAX_CONSTANT_ELEMENTS:,} elements"
                raise tokens.error(f"{limit}; make this one an input", start)
            if tokens.current == "[":
                raise tokens.error("write the elements as one flat list; the type gives the shape")
            return self._element()

        elements = (
            tokens.enclosed("[]", within_limit) if tokens.current == "[" else [self._element()]
        )
        tokens.expect(":", "and the constant's type")
        type_ = self.type()
        if not all(isinstance(dim, int) and dim >= 0 for dim in type_.shape):
            raise tokens.error(f"a constant needs fixed sizes of at least 0, not {type_}", start)
        if type_.size != len(elements):
            raise tokens.error(f"{type_} holds {type_.size} elements, not {len(elements)}", start)
        data = b"".join(self._cast(each, type_.dtype.numpy).tobytes() for each in elements)
        try:
            return np.frombuffer(data, type_.dtype.numpy).reshape(type_.resolved_shape({})).copy()
        except ValueError:
            raise tokens.error(f"the sizes of {type_} are too large", start) from None

    def _dense(self) -> Array:
        self._tokens.take()
        self._tokens.descend("(")
        array = self.array()
        self._tokens.ascend(")")
        return array

    def _element(self) -> _Element:
        tokens, start = self._tokens, self._tokens.index
        if not tokens.accept("complex"):
            return start, [numbers.take_literal(tokens)]
        parts = tokens.enclosed("()", lambda: numbers.take_literal(tokens))
        if len(parts) != 2:
            raise tokens.error("complex takes a real and an imaginary part", start)
        return start, parts

    def _cast(self, element: _Element, dtype: numbers.NumpyType) -> Array:
        start, literals = element
        if dtype.kind == "c":
            real = np.finfo(dtype).dtype
            parts = [self._at(start, numbers.read_element, x, real) for x in [*literals, "0"][:2]]
            return np.stack(parts).view(dtype).reshape(())
        if len(literals) > 1:
            raise self._tokens.error(f"{dtype.name} cannot hold a complex number", start)
        return self._at(start, numbers.read_element, literals[0], dtype)

    def _dimension(self) -> Dim:
        tokens, start = self._tokens, self._tokens.index
        if tokens.following not in _OPERATORS and numbers.is_integer(tokens.current):
            return self.integer()
        total = self._product()
        while tokens.current in ("+", "-"):
            sign = 1 if tokens.take() == "+" else -1
            total = self._bounded(total + sign * self._product(), start)
        return total

    def _product(self) -> Dim:
        tokens, start = self._tokens, self._tokens.index
        result = self._factor()
        while tokens.current in ("*", "floordiv"):
            at, operator, other = tokens.index, tokens.take(), self._factor()
            if operator == "floordiv" and other == 0:
                raise tokens.error("this divides by zero", at)
            result = self._bounded(result * other if operator == "*" else result // other, start)
        return result

    def _factor(self) -> Dim:
        tokens = self._tokens
        sign = -1 if tokens.accept("-") else 1
        if tokens.current == "(":
            tokens.descend("(")
            inner = self._dimension()
            tokens.ascend(")")
            return sign * inner
        if is_symbol(tokens.current):
            return sign * symbol(tokens.take())
        if not numbers.is_integer(tokens.current):
            raise tokens.expected("an integer or a symbol")
        return sign * self.integer()

    def _bounded(self, dim: Dim, start: int) -> Dim:
        text = str(dim)
        depths = itertools.accumulate((each == "(") - (each == ")") for each in text)
        if len(text) > MAX_DIMENSION_LENGTH or max(depths) > MAX_NESTING // 2:
            raise self._tokens.error(
                f"multiplied out, a dimension may have at most {MAX_DIMENSION_LENGTH:,} characters "
                f"and {MAX_NESTING // 2} levels of parentheses",
                start,
            )
        for digits in re.findall(r"\b[0-9]{20,}", text):
            self._at(start, numbers.read_integer, digits)
        return dim

    def _at(self, index: int, convert: Callable[..., T], *arguments: Any) -> T:
        try:
            return convert(*arguments)
        except IRError as error:
            raise self._tokens.error(str(error), index) from None
