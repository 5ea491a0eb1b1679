"""Reading and writing a kernel's buffers."""

from collections.abc import Sequence
from typing import NamedTuple

from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower.fusion.access import Runs
from pyxc.lower.loops.arithmetic import Arithmetic
from pyxc.lower.loops.code import Code, Index, Register, element_type


class Memory(NamedTuple):
    """A flat buffer."""

    code: Code
    name: str
    dtype: DType
    size: Dim

    @property
    def _stored(self) -> DType:
        return DType.i8 if self.dtype is DType.i1 else self.dtype

    @property
    def type(self) -> str:
        size = self.size if isinstance(self.size, int) else "?"
        return f"memref<{size}x{element_type(self._stored)}>"

    def at(self, place: Index) -> str:
        return f"{self.name}[{self.code.index(place)}]"

    def load(self, place: Index, lanes: int = 1) -> Register:
        x = Register("", self._stored, lanes)
        if lanes == 1:
            name = self.code.value(f"memref.load {self.at(place)} : {self.type}")
        else:
            name = self.code.value(f"vector.load {self.at(place)} : {self.type}, {x.type}")
        return Arithmetic(self.code).convert(x._replace(name=name), self.dtype)

    def gather(self, places: Sequence[Index]) -> Register:
        x, parts = Register("", self.dtype, len(places)), [str(self.load(at)) for at in places]
        return x._replace(
            name=self.code.value(f"vector.from_elements {', '.join(parts)} : {x.type}")
        )

    def store(self, x: Register, place: Index) -> None:
        x = Arithmetic(self.code).convert(x, self._stored)
        if x.lanes == 1:
            self.code.line(f"memref.store {x}, {self.at(place)} : {self.type}")
        else:
            self.code.line(f"vector.store {x}, {self.at(place)} : {self.type}, {x.type}")

    def prefetch(self, place: Index) -> None:
        """It may be out of range."""
        self.code.line(f"memref.prefetch {self.at(place)}, read, locality<2>, data : {self.type}")


def bind(code: Code, argument: str, type_: TensorType) -> Memory:
    memory = Memory(code, "", type_.dtype, type_.size)
    size = "" if type_.is_static else f"{{{code.index(code.size(type_.size))}}}"
    text = f"stream.binding.subspan {argument}[{code.index(0)}] : !stream.binding -> {memory.type}"
    return memory._replace(name=code.value(text + size))


def on_stack(code: Code, size: int) -> Memory:
    memory = Memory(code, "", DType.f32, size)
    return memory._replace(name=code.at_entry(f"memref.alloca() alignment = 64 : {memory.type}"))


def place_of(code: Code, runs: Runs, position: Index) -> Index:
    """How far the element at `position` of a walk lies from the first."""
    place: Index = 0
    for at, (size, stride) in reversed(list(enumerate(runs))):
        if stride != 0:
            place = place + (position % code.size(size) if at else position) * code.size(stride)
        if at:
            position = position // code.size(size)
    return place
