"""The renderer for IREE's CPU backend."""

from pyxc.ir.dims import Dim
from pyxc.lower.codegen.loops.ir import Buffer, Op, Operand, Register, Space
from pyxc.lower.codegen.mlir.registers import stored_element_of, type_of, vector_of
from pyxc.lower.codegen.mlir.renderer import Renderer

# A thread claims this many workgroups at once. Only the first of them works, which keeps it fair.
WORKGROUPS_IN_TASK = 8
_PMADDWD = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}


class CpuRenderer(Renderer):
    # The pipeline that tiles and vectorizes nothing.
    attributes = (
        "translation_info = #iree_codegen.translation_info<pipeline = #iree_cpu.pipeline<Default>>"
    )

    @property
    def workgroups(self) -> Dim:
        return 1 if self.function.tasks == 1 else self.function.tasks * WORKGROUPS_IN_TASK

    def launch(self) -> str:
        return "hal.return %count, %one, %one : index, index, index }"

    def start(self) -> str:
        group = self.value("hal.interface.workgroup.id[0] : index")
        per_task, one = self.name(WORKGROUPS_IN_TASK), self.name(1)
        self.lines.append(f"%task = arith.divui {group}, {per_task} : index")
        first = self.value(f"arith.remui {group}, {per_task} : index")
        return f"scf.for %once = {first} to {one} step {one}"

    def declare(self, buffer: Buffer, size: Operand) -> str:
        if buffer.space is Space.PRIVATE:
            return self.value(f"memref.alloca() alignment = 64 : {_memref(buffer)}")
        sizes = "" if isinstance(buffer.size, int) else f"{{{self.name(size)}}}"
        return self.value(f"{self.binding(buffer)} : {_memref(buffer)}{sizes}")

    def _place(self, buffer: Operand, offset: Operand) -> str:
        return f"{self.name(buffer)}[{self.name(offset)}]"

    def read(self, buffer: Buffer, offset: Operand, lanes: int) -> str:
        dialect, types = _access(buffer, lanes)
        return self.value(f"{dialect}.load {self._place(buffer, offset)} : {types}")

    def write(self, buffer: Buffer, offset: Operand, lanes: int, value: str) -> None:
        dialect, types = _access(buffer, lanes)
        self.lines.append(f"{dialect}.store {value}, {self._place(buffer, offset)} : {types}")

    def effect(self, op: Op) -> None:
        if op.name != "prefetch":
            return super().effect(op)
        place, memory = self._place(*op.operands), _memref(op.operands[0])
        return self.lines.append(f"memref.prefetch {place}, read, locality<3>, data : {memory}")

    def register(self, op: Op, result: Register) -> str:
        if op.name == "byte_dot":
            return self._byte_dot(*map(self.name, op.operands), lanes=result.lanes)
        if op.name == "bf16_dot":
            return self._bf16_dot(*map(self.name, op.operands), lanes=result.lanes)
        if op.name == "round":
            # This is one instruction. IREE would expand `math.roundeven` into a dozen, or a call.
            type_ = type_of(result)
            return self.value(
                f"llvm.intr.roundeven({self.names(op.operands)}) : ({type_}) -> {type_}"
            )
        if op.name != "is_same_memory":
            return super().register(op, result)
        address = "memref.extract_aligned_pointer_as_index {} : {} -> index"
        first, second = (self.value(address.format(self.name(x), _memref(x))) for x in op.operands)
        return self.value(f"arith.cmpi eq, {first}, {second} : index")

    def _repeated_word(self, vector: str, type_: str, lanes: int) -> str:
        word = self.value(f"vector.bitcast {vector} : {type_} to vector<1xi32>")
        return self.value(f"vector.broadcast {word} : vector<1xi32> to {vector_of('i32', lanes)}")

    def _bf16_dot(self, total: str, pair: str, words: str, *, lanes: int) -> str:
        """As assembly, since IREE would turn the `bf16` in the intrinsic's type into `i16`."""
        repeated = self._repeated_word(pair, "vector<2xi16>", lanes)
        floats, integers = vector_of("f32", lanes), vector_of("i32", lanes)
        call = f'llvm.inline_asm "vdpbf16ps $3, $2, $0", "=v,0,v,v" {total}, {repeated}, {words}'
        return self.value(f"{call} : ({floats}, {integers}, {integers}) -> {floats}")

    def _byte_dot(self, total: str, unsigned: str, words: str, *, lanes: int) -> str:
        """Without VNNI it multiplies in 16 bits. The instruction for bytes would saturate."""
        wide, bits = vector_of("i32", lanes), 32 * lanes
        repeated = self._repeated_word(unsigned, "vector<4xi8>", lanes)

        def cast(element: str, count: int) -> tuple[str, str, str]:
            type_ = vector_of(element, lanes * count)
            x, y = (
                self.value(f"vector.bitcast {x} : {wide} to {type_}") for x in (repeated, words)
            )
            return type_, x, y

        def intrinsic(name: str, operands: str, types: str) -> str:
            call = f'llvm.call_intrinsic "llvm.x86.{name}"({operands})'
            return self.value(f"{call} : ({types}) -> {wide}")

        if self.machine.byte_dot == "vnni":
            type_, x, y = cast("i8", 4)
            return intrinsic(
                f"avx512.vpdpbusd.{bits}", f"{total}, {x}, {y}", f"{wide}, {type_}, {type_}"
            )
        type_, x, y = cast("i16", 2)
        eight = self.value(f"arith.constant dense<8> : {type_}")
        evens = (self.value(f"arith.shli {each}, {eight} : {type_}") for each in (x, y))
        for high_x, high_y in (tuple(evens), (x, y)):
            first = self.value(f"arith.shrui {high_x}, {eight} : {type_}")
            second = self.value(f"arith.shrsi {high_y}, {eight} : {type_}")
            sums = intrinsic(_PMADDWD[bits], f"{first}, {second}", f"{type_}, {type_}")
            total = self.value(f"arith.addi {total}, {sums} : {wide}")
        return total


def _memref(buffer: Operand) -> str:
    assert isinstance(buffer, Buffer)
    size = buffer.size if isinstance(buffer.size, int) else "?"
    return f"memref<{size}x{stored_element_of(buffer.dtype)}>"


def _access(buffer: Buffer, lanes: int) -> tuple[str, str]:
    if lanes == 1:
        return "memref", _memref(buffer)
    return "vector", f"{_memref(buffer)}, {vector_of(stored_element_of(buffer.dtype), lanes)}"
