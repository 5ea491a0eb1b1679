"""What each elementwise primitive does to registers."""

from collections.abc import Sequence
from typing import Any

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dtypes import Array, DType, Number
from pyxc.ir.graph import Node
from pyxc.lower.loops.code import Code, Index, Register, element_type

# The op for floats, and the one for integers.
_OPS: dict[Any, tuple[str, str]] = {
    prims.add: ("arith.addf", "arith.addi"),
    prims.sub: ("arith.subf", "arith.subi"),
    prims.mul: ("arith.mulf", "arith.muli"),
    prims.div: ("arith.divf", ""),
    prims.max_: ("arith.maximumf", "arith.maxsi"),
    prims.min_: ("arith.minimumf", "arith.minsi"),
    prims.neg: ("arith.negf", ""),
    prims.abs_: ("math.absf", "math.absi"),
    prims.floor: ("math.floor", ""),
    prims.round_: ("math.roundeven", ""),
    prims.sqrt: ("math.sqrt", ""),
    prims.rsqrt: ("math.rsqrt", ""),
    prims.exp: ("math.exp", ""),
    prims.log: ("math.log", ""),
    prims.tanh: ("math.tanh", ""),
    prims.and_: ("", "arith.andi"),
    prims.or_: ("", "arith.ori"),
    prims.xor: ("", "arith.xori"),
}
_COMPARISONS: dict[Any, tuple[str, str]] = {
    prims.equal: ("oeq", "eq"),
    prims.not_equal: ("une", "ne"),
    prims.less: ("olt", "slt"),
    prims.less_equal: ("ole", "sle"),
}
_SHIFTS: dict[Any, str] = {prims.shift_left: "arith.shli", prims.shift_right: "arith.shrui"}

# `erf(x) / x` as a ratio of polynomials in `x * x`, fitted for the least relative error: 3e-7.
_ERF_TOP = (1.1283791, 0.19040695, 0.052748792, 0.003765639, 0.00028488343, 2.0500863e-06)
_ERF_BOTTOM = (1.0, 0.5020765, 0.114109315, 0.01496926, 0.0011625412, 3.809174e-05)
_ERF_IS_ONE_FROM = 3.92


class Arithmetic:
    def __init__(self, code: Code) -> None:
        self._code = code

    def constant(self, number: Number | Array, dtype: DType, lanes: int = 1) -> Register:
        array = dtype.cast(number)
        if dtype is DType.i1:
            text = "true" if array else "false"
        elif dtype.is_float:
            text = f"{int(array.view(f'u{array.itemsize}')):#x} : {element_type(dtype)}"
        else:
            text = f"{int(array)} : {dtype}"
        return self.spread(Register(self._code.constant(text), dtype, 1), lanes)

    def of_index(self, index: Index) -> Register:
        text = f"arith.index_cast {self._code.index(index)} : index to i64"
        return Register(self._code.value(text), DType.i64, 1)

    def spread(self, x: Register, lanes: int) -> Register:
        wide = x._replace(lanes=lanes)
        if x.lanes == lanes:
            return x
        return wide._replace(
            name=self._code.value(f"vector.broadcast {x} : {x.type} to {wide.type}")
        )

    def evaluate(self, node: Node, *operands: Register) -> Register:
        if node.op is prims.convert:
            return self.convert(operands[0], node["dtype"])
        if node.op is prims.bitcast:
            return self.cast("bitcast", operands[0], node["dtype"])
        return self.apply(node.op, *operands)

    def apply(self, op: Any, *operands: Register) -> Register:
        x, dtype = operands[0], operands[0].dtype
        if op is prims.select:
            return self._select(*operands)
        if op in _COMPARISONS:
            kind, test = (
                ("f", _COMPARISONS[op][0]) if dtype.is_float else ("i", _COMPARISONS[op][1])
            )
            return self.op(f"arith.cmp{kind} {test},", *operands)._replace(dtype=DType.i1)
        if op in _SHIFTS:
            fits = self.op("arith.cmpi ult,", operands[1], self.constant(dtype.bits, dtype))
            shifted = self.op(_SHIFTS[op], *operands)
            return self._select(fits._replace(dtype=DType.i1), shifted, self.constant(0, dtype))
        if op is prims.erf and dtype is DType.f32:
            return self._erf(x)
        if op is prims.not_:
            return self.apply(prims.xor, x, self.constant(-1, dtype))
        if op is prims.neg and not dtype.is_float:
            return self.apply(prims.sub, self.constant(0, dtype), x)
        if not (name := _OPS.get(op, ("", ""))[not dtype.is_float]):
            raise IRError(f"a kernel cannot compute {op.name} of {dtype}")
        return self.op(name, *operands)

    def accumulate(self, combine: Any, total: Register, x: Register) -> Register:
        """Like `apply`, but faster for leaving open which of the two zeros is the larger."""
        if combine is prims.add or not x.dtype.is_float:
            return self.apply(combine, total, x)
        best = self._bound(total, x, is_upper=combine is prims.min_)
        return self._select(self.apply(prims.not_equal, x, x), x, best)

    def _bound(self, x: Register, limit: Register, is_upper: bool) -> Register:
        """One instruction, which keeps `x` if either is NaN."""
        is_beyond = self.apply(prims.less, *((limit, x) if is_upper else (x, limit)))
        return self._select(is_beyond, limit, x)

    def _erf(self, x: Register) -> Register:
        """IREE's own picks among three such ratios, which is slower."""
        square, one = self.apply(prims.mul, x, x), self.constant(1, x.dtype)
        top, bottom = (self._polynomial(square, each) for each in (_ERF_TOP, _ERF_BOTTOM))
        y = self.apply(prims.div, self.apply(prims.mul, x, top), bottom)
        y = self._bound(self._bound(y, one, True), self.constant(-1, x.dtype), False)
        is_far = self.apply(prims.less, self.constant(_ERF_IS_ONE_FROM**2, x.dtype), square)
        return self._select(is_far, self.op("math.copysign", one, x), y)

    def _polynomial(self, x: Register, coefficients: Sequence[float]) -> Register:
        *lower, total = (self.constant(each, x.dtype) for each in coefficients)
        for coefficient in reversed(lower):
            total = self.op("math.fma", total, x, coefficient)
        return total

    def op(self, name: str, *operands: Register) -> Register:
        lanes = max(each.lanes for each in operands)
        alike = [self.spread(each, lanes) for each in operands]
        text = f"{name} {', '.join(map(str, alike))} : {alike[0].type}"
        return alike[0]._replace(name=self._code.value(text))

    def _select(self, condition: Register, *choices: Register) -> Register:
        lanes = max(each.lanes for each in (condition, *choices))
        test, first, second = (self.spread(each, lanes) for each in (condition, *choices))
        text = f"arith.select {test}, {first}, {second} : {test.type}, {first.type}"
        return first._replace(name=self._code.value(text))

    def cast(self, name: str, x: Register, dtype: DType) -> Register:
        new = x._replace(dtype=dtype)
        if new.type == x.type:
            return new
        return new._replace(name=self._code.value(f"arith.{name} {x} : {x.type} to {new.type}"))

    def convert(self, x: Register, dtype: DType) -> Register:
        old = x.dtype
        if old is dtype:
            return x
        if old is DType.bf16:
            bits = self.op("arith.shli", self.cast("extui", x, DType.i32), self._word(16))
            return self.cast("bitcast", bits, DType.f32)
        if dtype is DType.bf16:
            return self._round_to_bf16(x)
        if dtype is DType.i1:
            return self.apply(prims.not_equal, x, self.constant(0, old))
        if old is DType.i1:
            return self.cast("uitofp" if dtype.is_float else "extui", x, dtype)
        if old.is_float != dtype.is_float:
            return self.cast("fptosi" if old.is_float else "sitofp", x, dtype)
        widen, narrow = ("extf", "truncf") if old.is_float else ("extsi", "trunci")
        return self.cast(widen if dtype.bits > old.bits else narrow, x, dtype)

    def _round_to_bf16(self, x: Register) -> Register:
        """Adds just under half of the last place that is kept, and its last bit, for ties."""
        bits = self.cast("bitcast", x, DType.i32)
        last = self.apply(prims.and_, self.op("arith.shrui", bits, self._word(16)), self._word(1))
        raised = self.apply(prims.add, bits, self.apply(prims.add, last, self._word(0x7FFF)))
        rounded = self.op("arith.shrui", raised, self._word(16))
        kept = self._select(self.apply(prims.not_equal, x, x), self._word(0x7FC0), rounded)
        return self.cast("trunci", kept, DType.bf16)

    def _word(self, number: int) -> Register:
        return self.constant(number, DType.i32)

    def across_lanes(self, combine: Any, x: Register) -> Register:
        """Combines the lanes by halves, which takes far fewer steps than one by one."""
        while x.lanes > 2:
            half = x._replace(lanes=x.lanes // 2)
            picks = (list(range(first, first + half.lanes)) for first in (0, half.lanes))
            shuffles = (f"vector.shuffle {x}, {x} {each} : {x.type}, {x.type}" for each in picks)
            x = self.accumulate(
                combine, *(half._replace(name=self._code.value(s)) for s in shuffles)
            )
        return x if x.lanes == 1 else self.accumulate(combine, self.lane(x, 0), self.lane(x, 1))

    def lane(self, x: Register, at: int) -> Register:
        one = x._replace(lanes=1)
        if x.lanes == 1:
            return x
        return one._replace(
            name=self._code.value(f"vector.extract {x}[{at}] : {one.type} from {x.type}")
        )
