"""The renderer for Vulkan. It uses the `spirv` dialect where a driver must be told more."""

import functools
import math

from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType, Kind
from pyxc.lower.codegen.loops.ir import Buffer, Op, Operand, Register, Space
from pyxc.lower.codegen.mlir.gpu import GpuRenderer, aligned_lanes
from pyxc.lower.codegen.mlir.registers import stored_element_of, type_of, vector_of

_MAX_LANES = 4
_EXACT = {"add": "FAdd", "sub": "FSub", "mul": "FMul", "div": "FDiv"}
_MAX_PADDING = 1 << 16
_SIGNED = (DType.i8, DType.i16, DType.i32)


class VulkanRenderer(GpuRenderer):
    # The push constants that every device has.
    max_words = 32

    @property
    def attributes(self) -> str:  # type: ignore[override]
        size = f"workgroup_size = [{self.function.threads}, 1, 1]"
        return f"spirv.entry_point_abi = #spirv.entry_point_abi<{size}>"

    def is_small(self, size: Dim) -> bool:
        """No buffer is larger than 2 GB."""
        if isinstance(size, int):
            return super().is_small(size)
        buffers = (each.size for each in self.function.buffers(*Space))
        return (
            _is_like_an_axis(size)
            or any(divides(size, x) for x in buffers)
            or super().is_small(size)
        )

    def words_for(self, argument: Dim) -> int:
        return 1 if self.is_small(argument) else 2

    @functools.cached_property
    def _widths(self) -> dict[Buffer, int]:
        """A buffer is an array of vectors if every access to it allows that."""
        widths: dict[Buffer, int] = {}
        for op in self.function.walk():
            match op.name, (*op.operands, *op.results):
                case "load" | "store", (Buffer() as buffer, offset, Register() as value):
                    lanes = aligned_lanes(buffer, offset, value.lanes)
                    widths[buffer] = math.gcd(lanes, widths.get(buffer, _MAX_LANES))
        return widths

    def width_of(self, buffer: Buffer, offset: Operand, lanes: int) -> int:
        return self._widths[buffer]

    def memref(self, buffer: Buffer) -> str:
        width = self._widths.get(buffer, 1)
        element = vector_of(stored_element_of(buffer.dtype), width)
        if buffer.space is Space.SHARED:
            return f"memref<{buffer.size // width}x{element}, #spirv.storage_class<Workgroup>>"
        return f"memref<?x{element}, #spirv.storage_class<StorageBuffer>>"

    def access(self, buffer: Buffer, offset: str, lanes: int) -> tuple[str, str]:
        offset = self.resized(offset, self.index_type, "i32")
        if lanes > 1:
            offset = self.value(f"arith.divui {offset}, {self._splat(lanes, 'i32')} : i32")
        place = f"{self.name(buffer)}[{self.resized(offset, 'i32', 'index')}]"
        return "memref", f"{place} : {self.memref(buffer)}"

    def effect(self, op: Op) -> None:
        if op.name == "barrier":
            self.lines.append("gpu.barrier")
        else:
            super().effect(op)

    def register(self, op: Op, result: Register) -> str:
        type_, is_float = type_of(result), result.dtype.is_float
        match op.name, op.operands:
            case name, operands if name in _EXACT and is_float:
                # Otherwise a driver simplifies `(a + b) - b` to `a`.
                exact = f"spirv.{_EXACT[name]} {self.names(operands)} {{no_contraction}}"
                return self.value(f"{exact} : {type_}")
            case "constant", _ if result.dtype in (DType.f32, DType.f64) and op.attribute == 0:
                return self._hidden(super().register(op, result), result)
            case "convert", (Register(dtype=DType.i1) as flag,) if is_float:
                one = self._splat(1.0, type_)
                zero = self._hidden(self._splat(0.0, type_), result)
                choice = f"arith.select {self.name(flag)}, {one}, {zero}"
                return self.value(f"{choice} : {type_of(flag)}, {type_}")
            case "convert", (Register() as x,) if (
                x.dtype in _SIGNED and result.dtype.kind is Kind.INTEGER
            ) and x.dtype.bits < result.dtype.bits:
                return self._extended(
                    self.name(x), type_of(x), type_, result.dtype.bits - x.dtype.bits
                )
            case "shuffle", (x,):
                mask = self._splat(op.attribute, "i32")
                shuffle = f"spirv.GroupNonUniformShuffleXor <Subgroup> {self.name(x)}, {mask}"
                return self.value(f"{shuffle} : i32, i32")
        return super().register(op, result)

    def resized(self, name: str, old: str, new: str) -> str:
        if (old, new) == ("i32", "i64"):
            return self._extended(name, old, new, 32)
        return super().resized(name, old, new)

    def _splat(self, number: float, type_: str) -> str:
        literal = f"dense<{number}>" if type_.startswith("vector") else number
        return self.value(f"arith.constant {literal} : {type_}")

    def _extended(self, name: str, old: str, new: str, gap: int) -> str:
        """Mesa's software driver compares a sign-extended integer with a constant wrongly."""
        wide, amount = self.value(f"arith.extui {name} : {old} to {new}"), self._splat(gap, new)
        high = self.value(f"arith.shli {wide}, {amount} : {new}")
        return self.value(f"arith.shrsi {high}, {amount} : {new}")

    def _hidden(self, zero: str, result: Register) -> str:
        """A driver takes `x * 0` to be 0 even for a NaN. It cannot know that grids are flat."""
        type_, integer = type_of(result), f"i{result.dtype.bits}"
        bits = vector_of(integer, result.lanes)
        depth = self.value("hal.interface.workgroup.id[2] : index")
        unknown = self.value(f"arith.index_castui {depth} : index to {integer}")
        if result.lanes > 1:
            unknown = self.value(f"vector.broadcast {unknown} : {integer} to {bits}")
        known = self.value(f"arith.bitcast {zero} : {type_} to {bits}")
        joined = self.value(f"arith.ori {known}, {unknown} : {bits}")
        return self.value(f"arith.bitcast {joined} : {bits} to {type_}")


def _is_like_an_axis(size: Dim) -> bool:
    """Whether it is a symbol, perhaps padded and divided, as a convolution does."""
    if isinstance(size, int):
        return abs(size) < _MAX_PADDING
    varying = [(factors, scale) for factors, scale in size.terms if factors]
    if len(varying) > 1 or not all(
        factors or _is_like_an_axis(scale) for factors, scale in size.terms
    ):
        return False
    (first, *others), scale = varying[0]
    return (
        not others and scale == 1 and (isinstance(first, str) or _is_like_an_axis(first.numerator))
    )
