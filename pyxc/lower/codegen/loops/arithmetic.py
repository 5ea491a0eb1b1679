"""Applies the graph's elementwise primitives to registers.

The loop IR's own ops are partial, as a processor's instructions are. The expansions here supply the
rest: arithmetic on half types, shifts by any count, and integer division that never traps.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dtypes import Array, DType, Kind, Number
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.lower.codegen.loops import halves
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Register

Combiner = Callable[[Sequence[Register], Sequence[Register]], Sequence[Register]]

_COMPARISONS = (prims.equal, prims.not_equal, prims.less, prims.less_equal)

# `erf(x) / x` as a ratio of polynomials in `x * x`, fitted for the least relative error: 3e-7.
_ERF_NUMERATOR = (1.1283791, 0.19040695, 0.052748792, 0.003765639, 0.00028488343, 2.0500863e-06)
_ERF_DENOMINATOR = (1.0, 0.5020765, 0.114109315, 0.01496926, 0.0011625412, 3.809174e-05)
_ERF_SATURATION = 3.92


class Arithmetic:
    """Each method broadcasts scalar operands to the width of the others."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder

    def constant(self, number: Number | Array, dtype: DType, lanes: int = 1) -> Register:
        return self.broadcast(self._b.constant(number, dtype), lanes)

    def lane_numbers(self, lanes: int) -> Register:
        return self._b.constant(np.arange(lanes), DType.i64)

    def from_index(self, index: Index, dtype: DType = DType.i64) -> Register:
        return self._b.emit("from_index", Register(dtype), index)

    def to_index(self, x: Register) -> Index:
        return self._b.index("to_index", x if x.dtype is DType.i32 else self.convert(x, DType.i64))

    def is_less(self, low: Index, high: Index) -> Register:
        return self._b.emit("index.less", Register(DType.i1), low, high)

    def broadcast(self, x: Register, lanes: int) -> Register:
        return x if x.lanes == lanes else self._b.emit("broadcast", Register(x.dtype, lanes), x)

    def extract(self, x: Register, first: int, lanes: int = 1) -> Register:
        if x.lanes in (1, lanes):
            return x
        return self._b.emit("extract", Register(x.dtype, lanes), x, attribute=first)

    def evaluate(self, node: Node, *operands: Register) -> Register:
        """The value of an elementwise node, or of a scalar that has no operands."""
        op, dtype = node.op, node.result.dtype
        if op is prims.constant:
            return self.constant(node["value"].reshape(()), dtype)
        if op is prims.dimension:
            self._b.reach(node["size"])
            return self.from_index(self._b.size(node["size"]))
        if op is prims.convert:
            return self.convert(operands[0], dtype)
        if op is prims.bitcast:
            return self.bitcast(operands[0], dtype)
        if not (isinstance(op, Primitive) and op.is_elementwise):
            raise IRError(f"a kernel cannot hold {op.name}")
        return self.apply(op, *operands)

    def evaluate_region(self, region: Graph, *inputs: Register) -> list[Register]:
        """Applies a region of scalars, such as a reduction's body, to each lane."""
        values = dict(zip(region.inputs, inputs, strict=True))
        for node in region.nodes:
            values[node.result] = self.evaluate(node, *(values[each] for each in node.operands))
        lanes = max(each.lanes for each in inputs)
        return [self.broadcast(values[each], lanes) for each in region.outputs]

    def apply(self, op: Primitive, *operands: Register | Number) -> Register:
        """A Python number takes the dtype of the last register."""
        dtype = [each.dtype for each in operands if isinstance(each, Register)][-1]
        given = [x if isinstance(x, Register) else self.constant(x, dtype) for x in operands]
        if op is prims.select:
            return self._op("select", dtype, *given)
        if dtype.is_half:
            wide = self.apply(op, *(self.convert(each, DType.f32) for each in given))
            return wide if op in _COMPARISONS else self.convert(wide, dtype)
        if op in _COMPARISONS:
            return self._op(op.name, DType.i1, *given)
        if op is prims.not_:
            return self.apply(prims.xor, given[0], -1)
        if op is prims.erf and dtype is DType.f32:
            return self._erf(given[0])
        if dtype.kind is Kind.INTEGER:
            return self._on_integers(op, *given)
        return self._op(op.name, dtype, *given)

    def _on_integers(self, op: Primitive, x: Register, *others: Register) -> Register:
        if op is prims.neg:
            return self.apply(prims.sub, 0, x)
        if op is prims.abs_ and x.dtype is DType.u8:
            return x
        if op in (prims.div, prims.rem):
            (y,) = others
            traps = self.apply(prims.equal, y, 0)
            if x.dtype is not DType.u8:
                extremes = (
                    self.apply(prims.equal, x, x.dtype.lowest),
                    self.apply(prims.equal, y, -1),
                )
                traps = self.apply(prims.or_, traps, self.apply(prims.and_, *extremes))
            others = (self.apply(prims.select, traps, 1, y),)
        result = self._op(op.name, x.dtype, x, *others)
        if op in (prims.shift_left, prims.shift_right):
            fits = self.apply(prims.equal, self.apply(prims.and_, others[0], -x.dtype.bits), 0)
            return self.apply(prims.select, fits, result, 0)
        return result

    def _op(self, name: str, dtype: DType, *operands: Register) -> Register:
        lanes = max(each.lanes for each in operands)
        alike = [self.broadcast(each, lanes) for each in operands]
        return self._b.emit(name, Register(dtype, lanes), *alike)

    def multiply_add(self, x: Register, y: Register, addend: Register) -> Register:
        """Rounds once where the machine can."""
        if self._b.machine.has_fma:
            return self._op("fma", x.dtype, x, y, addend)
        return self.apply(prims.add, self.apply(prims.mul, x, y), addend)

    def accumulate(self, combine: Primitive, total: Register, x: Register) -> Register:
        """Like `apply`, but faster, since a reduction may take either zero to be the larger."""
        if combine is prims.add or not x.dtype.is_float:
            return self.apply(combine, total, x)
        best = self.clamp(total, x, is_upper=combine is prims.min_)
        return self.apply(prims.select, self.apply(prims.not_equal, x, x), x, best)

    def reduce_lanes(self, combine: Combiner, totals: Sequence[Register]) -> Sequence[Register]:
        """Combines the lanes as a tree, one half with the other."""
        while half := totals[0].lanes // 2:
            low, high = ([self.extract(x, first, half) for x in totals] for first in (0, half))
            totals = combine(low, high)
        return totals

    def clamp(self, x: Register, limit: Register, is_upper: bool) -> Register:
        """One instruction on x86, which keeps `x` if either is NaN."""
        is_beyond = self.apply(prims.less, *((limit, x) if is_upper else (x, limit)))
        return self.apply(prims.select, is_beyond, limit, x)

    def _erf(self, x: Register) -> Register:
        """IREE's own selects among three such ratios, which is slower."""
        square, one = self.apply(prims.mul, x, x), self.constant(1, x.dtype)
        top, bottom = (self._horner(square, each) for each in (_ERF_NUMERATOR, _ERF_DENOMINATOR))
        y = self.apply(prims.div, self.apply(prims.mul, x, top), bottom)
        y = self.clamp(self.clamp(y, one, True), self.constant(-1, x.dtype), False)
        is_far = self.apply(prims.less, _ERF_SATURATION**2, square)
        return self.apply(prims.select, is_far, self._op("copysign", x.dtype, one, x), y)

    def _horner(self, x: Register, coefficients: Sequence[float]) -> Register:
        *lower, total = (self.constant(each, x.dtype) for each in coefficients)
        for coefficient in reversed(lower):
            total = self.multiply_add(total, x, coefficient)
        return total

    def bitcast(self, x: Register, dtype: DType) -> Register:
        return x if x.dtype is dtype else self._op("bitcast", dtype, x)

    def convert(self, x: Register, dtype: DType) -> Register:
        if x.dtype is dtype:
            return x
        if DType.f32 not in (x.dtype, dtype) and (x.dtype.is_half or dtype.is_half):
            # PyTorch goes through `float` too.
            return self.convert(self.convert(x, DType.f32), dtype)
        # IREE would cancel a conversion to bf16 against the one back. Without an instruction for
        # f16 it calls a function for each lane, and on WebAssembly with the wrong type.
        on_bits = (DType.bf16,) if self._b.machine.has_f16 else (DType.bf16, DType.f16)
        if x.dtype in on_bits:
            return halves.widen(self, x)
        if dtype in on_bits:
            return halves.narrow(self, x, dtype)
        if dtype is DType.i1:
            return self.apply(prims.not_equal, x, 0)
        return self._op("convert", dtype, x)

    def shift(self, bits: Register, places: int) -> Register:
        """To the left, or with zeros to the right if `places` is negative."""
        name, count = "shift_left" if places > 0 else "shift_right", abs(places)
        return self._op(name, bits.dtype, bits, self.constant(count, bits.dtype)) if count else bits

    def signed_shift(self, x: Register, places: int) -> Register:
        """To the right, with copies of the sign."""
        return self._op("signed_shift", x.dtype, x, self.constant(places, x.dtype))

    def byte_dot(self, total: Register, unsigned: Register, words: Register) -> Register:
        """Adds to each lane the dot product of four unsigned bytes with its word's signed ones."""
        if self._b.machine.byte_dot:
            return self._b.emit(
                "byte_dot", Register(DType.i32, total.lanes), total, unsigned, words
            )
        for at in range(4):
            x = self.convert(self.extract(unsigned, at), DType.i32)
            weight = self.signed_shift(self.shift(words, 24 - 8 * at), 24)
            total = self.apply(prims.add, total, self.apply(prims.mul, x, weight))
        return total

    def bf16_dot(self, total: Register, pair: Register, words: Register) -> Register:
        """Adds to each lane the dot product of two `bf16` with the two of its word."""
        if self._b.machine.has_bf16_dot:
            return self._b.emit("bf16_dot", Register(DType.f32, total.lanes), total, pair, words)
        for at, bits in (1, self.apply(prims.and_, words, -1 << 16)), (0, self.shift(words, 16)):
            x = self.convert(self.extract(pair, at), DType.f32)
            total = self.multiply_add(x, self.bitcast(bits, DType.f32), total)
        return total
