"""What the renderers for CUDA and Vulkan share: the grid, and accesses as wide as is safe."""

import abc
import functools
import math

from pyxc.ir.dims import Dim
from pyxc.ir.shape_env import assume_less
from pyxc.lower.codegen.loops.ir import Buffer, Op, Operand, Space, factor_of
from pyxc.lower.codegen.mlir.registers import stored_element_of
from pyxc.lower.codegen.mlir.renderer import Renderer

# A last tile overhangs its tensor, and its indices must not overflow either.
_MAX_NARROW_SIZE = 2**31 - 2**20
_MAX_ACCESS_BITS = 128


class GpuRenderer(Renderer):
    @functools.cached_property
    def index_type(self) -> str:  # type: ignore[override]
        """Arithmetic in 32 bits is several times faster."""
        return "i32" if all(map(self.is_small, self.function.sizes)) else "i64"

    def is_small(self, size: Dim) -> bool:
        return assume_less(size, _MAX_NARROW_SIZE)

    def words_for(self, argument: Dim) -> int:
        return 1 if self.index_type == "i32" else 2

    @property
    def workgroups(self) -> Dim:
        return self.function.tasks

    @functools.cached_property
    def _width(self) -> int | None:
        """The grid's greatest width, unless it is one row of exactly the function's tasks."""
        assert self.machine.gpu
        tasks, most = self.function.tasks, self.machine.gpu.max_workgroups
        return None if isinstance(tasks, int) and 0 < tasks <= most else most

    def launch(self) -> str:
        size = f"workgroup_size = [{self.function.threads} : index, 1 : index, 1 : index]"
        # A driver rejects an empty grid.
        folding = (
            f"%most = arith.constant {self._width} : index "
            "%some = arith.maxui %count, %one : index %x = arith.minui %some, %most : index "
            "%y = arith.ceildivui %some, %most : index hal.return %x, %y, %one"
        )
        grid = folding if self._width else "hal.return %count, %one, %one"
        return f"{grid} : index, index, index }} <{size}>"

    def start(self) -> str | None:
        x, y = (self.workgroup_id(axis) for axis in (0, 1))
        first = self.value(f"arith.muli {y}, {self.name(self._width or 0)} : {self.index_type}")
        self.lines.append(f"%task = arith.addi {first}, {x} : {self.index_type}")
        if self._width is None:
            return None
        assert self.function.task_count is not None
        tasks = self.name(self.function.task_count)
        return f"scf.if {self.value(f'arith.cmpi ult, %task, {tasks} : {self.index_type}')}"

    def workgroup_id(self, axis: int) -> str:
        number = self.value(f"hal.interface.workgroup.id[{axis}] : index")
        return self.resized(number, "index", self.index_type)

    def result(self, op: Op) -> str:
        if op.name == "thread_id":
            return self.resized(self.value("gpu.thread_id x"), "index", self.index_type)
        return super().result(op)

    def declare(self, buffer: Buffer, size: Operand) -> str:
        if buffer.space is Space.SHARED:
            return self.value(f"memref.alloc() alignment = 16 : {self.memref(buffer)}")
        sizes = f"{{{self.resized(self.name(size), self.index_type, 'index')}}}"
        return self.value(f"{self.binding(buffer)} alignment(16) : {self.memref(buffer)}{sizes}")

    @abc.abstractmethod
    def memref(self, buffer: Buffer) -> str: ...

    @abc.abstractmethod
    def width_of(self, buffer: Buffer, offset: Operand, lanes: int) -> int:
        """How many of the lanes one instruction moves."""

    @abc.abstractmethod
    def access(self, buffer: Buffer, offset: str, lanes: int) -> tuple[str, str]:
        """The dialect of such an instruction, and its text from the address on."""

    def _accesses(self, buffer: Buffer, offset: Operand, lanes: int) -> list[tuple[str, str]]:
        width, first = self.width_of(buffer, offset, lanes), self.name(offset)
        later = (f"arith.addi {first}, {self.name(n)}" for n in range(width, lanes, width))
        offsets = [first, *(self.value(f"{each} : {self.index_type}") for each in later)]
        return [self.access(buffer, each, width) for each in offsets]

    def read(self, buffer: Buffer, offset: Operand, lanes: int) -> str:
        parts = [self.value("{}.load {}".format(*x)) for x in self._accesses(buffer, offset, lanes)]
        if len(parts) == 1:
            return parts[0]
        element = stored_element_of(buffer.dtype)
        elements = [x for part in parts for x in self.elements(part, element, lanes // len(parts))]
        return self.vector(elements, element)

    def write(self, buffer: Buffer, offset: Operand, lanes: int, value: str) -> None:
        accesses, element = self._accesses(buffer, offset, lanes), stored_element_of(buffer.dtype)
        width, parts = lanes // len(accesses), [value]
        if width < lanes:
            elements = self.elements(value, element, lanes)
            parts = [self.vector(elements[n : n + width], element) for n in range(0, lanes, width)]
        for part, (dialect, rest) in zip(parts, accesses, strict=True):
            self.lines.append(f"{dialect}.store {part}, {rest}")


def aligned_lanes(buffer: Buffer, offset: Operand, lanes: int) -> int:
    """Every buffer starts at a multiple of the widest access."""
    return math.gcd(factor_of(offset), lanes, _MAX_ACCESS_BITS // max(8, buffer.dtype.bits))
