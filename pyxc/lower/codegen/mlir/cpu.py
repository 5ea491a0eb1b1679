"""The renderer for IREE's CPU backend."""

from pyxc.ir.dims import Dim
from pyxc.lower.codegen.loops.ir import Buffer, Op, Operand, Register, Space
from pyxc.lower.codegen.mlir.registers import stored_element_of, type_of, vector_of
from pyxc.lower.codegen.mlir.renderer import Renderer

# A thread claims this many workgroups at once. Only the first of them works, which keeps it fair.
WORKGROUPS_IN_TASK = 8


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
        return self.lines.append(f"memref.prefetch {place}, read, locality<2>, data : {memory}")

    def register(self, op: Op, result: Register) -> str:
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


def _memref(buffer: Operand) -> str:
    assert isinstance(buffer, Buffer)
    size = buffer.size if isinstance(buffer.size, int) else "?"
    return f"memref<{size}x{stored_element_of(buffer.dtype)}>"


def _access(buffer: Buffer, lanes: int) -> tuple[str, str]:
    if lanes == 1:
        return "memref", _memref(buffer)
    return "vector", f"{_memref(buffer)}, {vector_of(stored_element_of(buffer.dtype), lanes)}"
