"""The renderer for CUDA, in MLIR's `gpu` and `nvgpu` dialects."""

from pyxc.ir.dtypes import DType
from pyxc.lower.codegen.loops.ir import Buffer, Op, Operand, Register, Space
from pyxc.lower.codegen.mlir.gpu import GpuRenderer, aligned_lanes
from pyxc.lower.codegen.mlir.registers import element_of, stored_element_of, type_of, vector_of


class CudaRenderer(GpuRenderer):
    @property
    def attributes(self) -> str:  # type: ignore[override]
        """Without this bound, `ptxas` may spill a loop's registers to fit one more workgroup."""
        has_loop = any(op.name in ("for", "barrier") for op in self.function.walk())
        return "nvvm.minctasm = 1 : i32" if has_loop else ""

    def memref(self, buffer: Buffer) -> str:
        element = stored_element_of(buffer.dtype)
        if buffer.space is Space.SHARED:
            return f"memref<{buffer.size}x{element}, #gpu.address_space<workgroup>>"
        return f"memref<?x{element}, #gpu.address_space<global>>"

    def width_of(self, buffer: Buffer, offset: Operand, lanes: int) -> int:
        return aligned_lanes(buffer, offset, lanes)

    def _place(self, buffer: Operand, offset: str) -> str:
        return f"{self.name(buffer)}[{self.resized(offset, self.index_type, 'index')}]"

    def access(self, buffer: Buffer, offset: str, lanes: int) -> tuple[str, str]:
        place, memory = self._place(buffer, offset), self.memref(buffer)
        if lanes == 1:
            return "memref", f"{place} : {memory}"
        alignment = lanes * max(8, buffer.dtype.bits) // 8
        vector = vector_of(stored_element_of(buffer.dtype), lanes)
        return "vector", f"{place} alignment = {alignment} : {memory}, {vector}"

    def result(self, op: Op) -> str:
        if op.name not in ("index.add", "index.mul"):
            return super().result(op)
        # Since it cannot overflow, LLVM may move a constant term into the address.
        name, operands = op.name.removeprefix("index."), self.names(op.operands)
        return self.value(f"arith.{name}i {operands} overflow<nsw> : {self.index_type}")

    def effect(self, op: Op) -> None:
        match op.name, op.operands:
            case "barrier", _:
                self.lines.append("nvvm.barrier")
            case "await_copies", _:
                self.lines += ["nvvm.cp.async.commit.group", "nvvm.cp.async.wait.group 0"]
            case "async_copy", (Buffer() as target, place, Buffer() as source, offset, is_read):
                to, from_ = (
                    self._place(target, self.name(place)),
                    self._place(source, self.name(offset)),
                )
                lanes, none = (self.value(f"arith.constant {n} : index") for n in (op.attribute, 0))
                count = self.value(f"arith.select {self.name(is_read)}, {lanes}, {none} : index")
                types = f"{self.memref(source)} to {self.memref(target)}"
                self.value(
                    f"nvgpu.device_async_copy {from_}, {to}, {op.attribute}, {count} : {types}"
                )
            case _:
                super().effect(op)

    def register(self, op: Op, result: Register) -> str:
        match op.name, op.operands:
            case "sqrt", (x,) if result.dtype is DType.f32:
                # The one in IREE's math library is approximate, where PyTorch's is exact.
                exact = 'llvm.call_intrinsic "llvm.nvvm.sqrt.rn.f"({}) : (f32) -> f32'
                lanes = self.elements(self.name(x), "f32", result.lanes)
                return self.vector([self.value(exact.format(each)) for each in lanes], "f32")
            case "shuffle", (x,):
                mask, width = (self.value(f"arith.constant {n} : i32") for n in (op.attribute, 32))
                shuffled = f"%shuffled{len(self.lines)}"
                self.lines.append(
                    f"{shuffled}:2 = gpu.shuffle xor {self.name(x)}, {mask}, {width} : i32"
                )
                return f"{shuffled}#0"
            case "load_fragments", (Buffer() as buffer, offset):
                options = f"numTiles = 4 transpose = {str(bool(op.attribute)).lower()}"
                types = f"{self.memref(buffer)} -> {_rows(result, element_of(result.dtype), 2)}"
                place = self._place(buffer, self.name(offset))
                return self._flat(self.value(f"nvgpu.ldmatrix {place} {options} : {types}"), result)
            case "mma", (Register() as x, Register() as y, Register() as total):
                return self._flat(self._mma(x, y, total), result)
        return super().register(op, result)

    def _mma(self, x: Register, y: Register, total: Register) -> str:
        """Its operands are vectors with a row for each of the hardware's registers."""
        widths = (in_word := 32 // x.dtype.bits), in_word, 2
        pairs = list(zip((x, y, total), widths, strict=True))
        operands = ", ".join(self._fragment(*each) for each in pairs)
        types = [_rows(each, each.dtype.name, width) for each, width in pairs]
        shape = "[16, 8, 8] tf32Enabled" if x.dtype is DType.f32 else "[16, 8, 16]"
        product = f"nvgpu.mma.sync({operands}) mmaShape = {shape}"
        return self.value(f"{product} : ({', '.join(types)}) -> {types[-1]}")

    def _flat(self, fragment: str, result: Register) -> str:
        element = element_of(result.dtype)
        types = f"vector<2x{element}> from {_rows(result, element, 2)}"
        rows = (f"vector.extract {fragment}[{n}] : {types}" for n in range(result.lanes // 2))
        elements = [x for row in rows for x in self.elements(self.value(row), element, 2)]
        return self.vector(elements, element)

    def _fragment(self, register: Register, width: int) -> str:
        name, element = self.name(register), register.dtype.name
        if register.dtype is DType.bf16:
            flat = vector_of(element, register.lanes)
            name = self.value(f"arith.bitcast {name} : {type_of(register)} to {flat}")
        type_ = _rows(register, element, width)
        whole = self.value(f"arith.constant dense<0.0> : {type_}")
        for at, each in enumerate(self.elements(name, element, register.lanes)):
            place = f"{whole}[{at // width}, {at % width}]"
            whole = self.value(f"vector.insert {each}, {place} : {element} into {type_}")
        return whole


def _rows(register: Register, element: str, width: int) -> str:
    return f"vector<{register.lanes // width}x{width}x{element}>"
