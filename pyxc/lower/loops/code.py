"""Building MLIR text: values, arithmetic on indices, and loops."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from pyxc.ir.dims import Dim, Factor
from pyxc.ir.dtypes import DType

Index: TypeAlias = "int | Variable"


class Variable:
    """An index that is known only at run time. `//` and `%` need operands that are not negative."""

    def __init__(self, code: "Code", name: str) -> None:
        self._code = code
        self._name = name

    def __str__(self) -> str:
        return self._name

    def __add__(self, other: Index) -> Index:
        return self if other == 0 else self._code.on_indices("addi", self, other)

    def __mul__(self, other: Index) -> Index:
        if other in (0, 1):
            return self if other else 0
        return self._code.on_indices("muli", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def __rsub__(self, other: Index) -> Index:
        return self * -1 + other

    def __floordiv__(self, other: Index) -> Index:
        return self if other == 1 else self._code.on_indices("divui", self, other)

    def __mod__(self, other: Index) -> Index:
        return 0 if other == 1 else self._code.on_indices("remui", self, other)

    def __rfloordiv__(self, other: int) -> Index:
        return other and self._code.on_indices("divui", other, self)

    def __rmod__(self, other: int) -> Index:
        return other and self._code.on_indices("remui", other, self)


def element_type(dtype: DType) -> str:
    # IREE would round between conversions of bf16 as it sees fit, so those work on the bits.
    return "i16" if dtype is DType.bf16 else dtype.name


def type_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"vector<{lanes}x{element}>"


class Register(NamedTuple):
    """A vector. With one lane it is a scalar, which stands for the same number in every lane."""

    name: str
    dtype: DType
    lanes: int

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return type_of(element_type(self.dtype), self.lanes)


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._at_entry: dict[str, str] = {}
        self._numbers = itertools.count()
        # The argument that gives each symbol's value.
        self.symbols: dict[str, str] = {}

    def text(self) -> str:
        first = [f"{name} = {text}" for text, name in self._at_entry.items()]
        return "\n".join(first + self._lines)

    def line(self, text: str) -> None:
        self._lines.append(text)

    def value(self, text: str) -> str:
        name = self._name()
        self.line(f"{name} = {text}")
        return name

    def at_entry(self, text: str) -> str:
        """Like `value`, but made once, at the top of the function."""
        if text not in self._at_entry:
            self._at_entry[text] = self._name()
        return self._at_entry[text]

    def constant(self, text: str) -> str:
        return self.at_entry(f"arith.constant {text}")

    def _name(self) -> str:
        return f"%v{next(self._numbers)}"

    def index(self, index: Index) -> str:
        return self.constant(f"{index} : index") if isinstance(index, int) else str(index)

    def variable(self, text: str) -> Variable:
        return Variable(self, self.value(text))

    def on_indices(self, op: str, first: Index, second: Index) -> Variable:
        return self.variable(f"arith.{op} {self.index(first)}, {self.index(second)} : index")

    def least(self, first: Index, second: Index) -> Index:
        if isinstance(first, int) and isinstance(second, int):
            return min(first, second)
        return self.on_indices("minsi", first, second)

    def size(self, dim: Dim) -> Index:
        if isinstance(dim, int):
            return dim
        total: Index = 0
        for factors, scale in dim.terms:
            term: Index = scale
            for factor in factors:
                term = term * self._factor(factor)
            total = total + term
        return total

    def _factor(self, factor: Factor) -> Variable:
        if isinstance(factor, str):
            return Variable(self, self.symbols.setdefault(factor, f"%size{len(self.symbols)}"))
        parts = map(self.size, (factor.numerator, factor.denominator))
        return self.on_indices("floordivsi", *parts)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Variable]:
        counter = Variable(self, self._name())
        self.line(f"scf.for {counter} = {self._range(start, stop, step)} {{")
        yield counter
        self.line("}")

    def fold(
        self,
        start: Index,
        stop: Index,
        step: int,
        totals: Sequence[Register],
        body: Callable[[Index, Sequence[Register]], Sequence[Register]],
    ) -> Sequence[Register]:
        """A loop in which `body` maps the counter and the totals to their next values."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            return body(start, totals) if start < stop else totals
        if not totals:
            with self.loop(start, stop, step) as counter:
                return body(counter, totals)
        counter, name = Variable(self, self._name()), self._name()
        inner = [each._replace(name=self._name()) for each in totals]
        carried = ", ".join(f"{new} = {old}" for new, old in zip(inner, totals, strict=True))
        types = ", ".join(each.type for each in totals)
        header = f"{counter} = {self._range(start, stop, step)} iter_args({carried}) -> ({types})"
        self.line(f"{name}:{len(totals)} = scf.for {header} {{")
        self.line(f"scf.yield {', '.join(map(str, body(counter, inner)))} : {types}\n}}")
        return [each._replace(name=f"{name}#{at}") for at, each in enumerate(totals)]

    def _range(self, start: Index, stop: Index, step: int) -> str:
        return f"{self.index(start)} to {self.index(stop)} step {self.index(step)}"
