"""Builds a function of the loop IR. Arithmetic on literal indices is folded as it goes."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from pyxc.ir.dims import Dim, Factor, surely_less, symbol
from pyxc.ir.dtypes import Array, DType, Number
from pyxc.ir.graph import Node
from pyxc.lower.codegen.loops.ir import (
    Block,
    Buffer,
    Function,
    IndexVar,
    Op,
    Operand,
    Register,
    Space,
    Var,
    factor_of,
)
from pyxc.lower.machines import Machine

Index: TypeAlias = "int | RuntimeIndex"
Result = TypeVar("Result", bound=Var)


class RuntimeIndex(IndexVar):
    """An index whose operators add ops. `//` and `%` need operands that are not negative."""

    def __init__(self, builder: "Builder", factor: int = 1) -> None:
        self._builder, self.factor = builder, factor

    def __add__(self, other: Index) -> Index:
        return self if other == 0 else self._builder.index("index.add", self, other)

    def __mul__(self, other: Index) -> Index:
        if other in (0, 1):
            return self if other else 0
        return self._builder.index("index.mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def __rsub__(self, other: Index) -> Index:
        return self * -1 + other

    def __floordiv__(self, other: Index) -> Index:
        return self if other == 1 else self._builder.index("index.div", self, other)

    def __mod__(self, other: Index) -> Index:
        return 0 if other == 1 else self._builder.index("index.rem", self, other)

    def __rfloordiv__(self, other: int) -> Index:
        return other and self._builder.index("index.div", other, self)

    def __rmod__(self, other: int) -> Index:
        return other and self._builder.index("index.rem", other, self)


class Builder:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        # Constants, sizes and buffers are made once, before everything else.
        self._prologue: list[Op] = []
        self._hoisted: dict[Hashable, Any] = {}
        self._body: list[Op] = []
        self._ops = self._body
        self._sizes: set[Dim] = set()

    def finish(self, name: str, tasks: Dim, threads: int = 1) -> Function:
        count = self.size(tasks) if self.machine.gpu else None
        return Function(
            name, self._prologue + self._body, tasks, threads, frozenset(self._sizes), count
        )

    def emit(self, name: str, result: Result, *operands: Operand, attribute: Any = None) -> Result:
        self._ops.append(Op(name, operands, (result,), attribute))
        return result

    def effect(self, name: str, *operands: Operand, attribute: Any = None) -> None:
        self._ops.append(Op(name, operands, attribute=attribute))

    @contextmanager
    def _appending_to(self, ops: list[Op]) -> Iterator[None]:
        outer, self._ops = self._ops, ops
        yield
        self._ops = outer

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._hoisted:
            with self._appending_to(self._prologue):
                self._hoisted[key] = make()
        return self._hoisted[key]

    def constant(self, value: Number | Array, dtype: DType) -> Register:
        array = dtype.cast(value)
        key, result = (dtype, array.tobytes()), Register(dtype, array.size)
        found: Register = self._once(key, lambda: self.emit("constant", result, attribute=array))
        return found

    # Indices.

    def index(self, name: str, *operands: Operand, attribute: Any = None) -> RuntimeIndex:
        result = RuntimeIndex(self, _known_factor(name, *operands))
        return self.emit(name, result, *operands, attribute=attribute)

    def minimum(self, first: Index, second: Index) -> Index:
        if isinstance(first, int) and isinstance(second, int):
            return min(first, second)
        return self.index("index.min", first, second)

    def maximum(self, first: Index, second: Index) -> Index:
        if isinstance(first, int) and isinstance(second, int):
            return max(first, second)
        return self.index("index.max", first, second)

    def argument(self, value: Dim) -> RuntimeIndex:
        """The host passes it, so kernels that differ only in such values share their code."""
        with self._appending_to(self._prologue):
            return self.index("argument", attribute=value)

    def reach(self, dim: Dim) -> None:
        """Says that an index may be this large, though no buffer of the kernel need be."""
        self._sizes.add(dim)

    def size(self, dim: Dim) -> Index:
        if isinstance(dim, int):
            return dim

        def evaluate() -> Index:
            if dim.name:
                return self.argument(dim)
            total: Index = 0
            for factors, scale in dim.terms:
                term: Index = scale
                for factor in factors:
                    term = term * self._factor(factor)
                total = total + term
            return total

        found: Index = self._once(dim, evaluate)
        return found

    def divisor(self, dim: Dim) -> Index:
        """A size to divide by. If it is 0, no element exists for the quotient to address."""
        return self.size(dim) if surely_less(0, dim) else self.maximum(self.size(dim), 1)

    def _factor(self, factor: Factor) -> Index:
        if isinstance(factor, str):
            return self.size(symbol(factor))
        top, bottom = self.size(factor.numerator), self.size(factor.denominator)
        if not surely_less(0, factor.denominator):
            sign = self.maximum(self.minimum(bottom, 1), -1)
            top, bottom = top * sign, self.maximum(bottom * sign, 1)
        # A negative numerator rounds down too.
        return self.maximum(top, 0) // bottom - self.maximum(bottom - 1 - top, 0) // bottom

    # Memory.

    def buffer(self, dtype: DType, size: Dim, space: Space, position: int | None = None) -> Buffer:
        self.reach(size)
        with self._appending_to(self._prologue):
            return self.emit("buffer", Buffer(dtype, size, space, position), self.size(size))

    def operand(self, node: Node, position: int, space: Space = Space.INPUT) -> Buffer:
        value = node.operands[position]
        return self.buffer(value.dtype, value.size, space, position)

    def reread(self, scratch: Buffer) -> Buffer:
        """What an earlier stage has left in its scratch buffer."""
        buffer = self.buffer(scratch.dtype, scratch.size, Space.INPUT)
        buffer.origin = scratch
        return buffer

    def operands(self, node: Node) -> list[Buffer]:
        return [self.operand(node, position) for position in range(len(node.operands))]

    def results(self, node: Node) -> list[Buffer]:
        values = enumerate(node.results)
        return [self.buffer(each.dtype, each.size, Space.OUTPUT, at) for at, each in values]

    def load(self, buffer: Buffer, offset: Index, lanes: int = 1) -> Register:
        return self.emit("load", Register(buffer.dtype, lanes), buffer, offset)

    def gather(self, buffer: Buffer, offsets: Sequence[Index]) -> Register:
        parts = [self.load(buffer, offset) for offset in offsets]
        return self.pack(parts)

    def pack(self, parts: Sequence[Register]) -> Register:
        whole = Register(parts[0].dtype, sum(each.lanes for each in parts))
        return self.emit("pack", whole, *parts) if parts[1:] else parts[0]

    def store(self, buffer: Buffer, offset: Index, value: Register) -> None:
        self.effect("store", buffer, offset, value)

    # Control flow.

    @contextmanager
    def when(self, condition: Register | None) -> Iterator[None]:
        """`None` stands for a condition that is known to hold."""
        if condition is None:
            yield
            return
        body = Block()
        with self._appending_to(body.ops):
            yield
        self._ops.append(Op("if", (condition,), body=body))

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[RuntimeIndex]:
        counter = RuntimeIndex(self, math.gcd(factor_of(start), step))
        body = Block([counter])
        with self._appending_to(body.ops):
            yield counter
        self._ops.append(Op("for", (start, stop, step), body=body))

    def fold(
        self,
        start: Index,
        stop: Index,
        step: int,
        initial: Sequence[Register],
        update: Callable[[Index, Sequence[Register]], Sequence[Register]],
    ) -> Sequence[Register]:
        """A loop in which `update` maps the counter and the carried values to their next values."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            return update(start, initial) if start < stop else initial
        counter = RuntimeIndex(self, math.gcd(factor_of(start), step))
        carried, results = ([Register(x.dtype, x.lanes) for x in initial] for _ in range(2))
        body = Block([counter, *carried])
        with self._appending_to(body.ops):
            body.results = list(update(counter, carried))
        self._ops.append(Op("for", (start, stop, step, *initial), tuple(results), body=body))
        return results


def _known_factor(name: str, *operands: Operand) -> int:
    factors = list(map(factor_of, operands))
    if name == "index.mul":
        return math.prod(factors)
    if name == "index.div":
        is_exact = isinstance(operands[1], int) and factors[1] and factors[0] % factors[1] == 0
        return factors[0] // factors[1] if is_exact else 1
    return math.gcd(*factors) if name.startswith("index.") else 1
