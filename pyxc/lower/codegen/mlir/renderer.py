"""What the renderers for all targets share: names, control flow, indices and arithmetic."""

import abc
import itertools
from collections.abc import Iterable, Sequence

from pyxc.errors import IRError
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.lower.codegen.loops.ir import Buffer, Function, Op, Operand, Register, Space
from pyxc.lower.codegen.mlir.registers import (
    element_of,
    literal,
    on_registers,
    stored_element_of,
    type_of,
    vector_of,
)
from pyxc.lower.machines import Machine

_READ = "#hal.pipeline.binding<storage_buffer, ReadOnly>"
_WRITTEN = "#hal.pipeline.binding<storage_buffer>"
_ON_INDICES = {
    "index.add": "addi",
    "index.mul": "muli",
    "index.div": "divui",
    "index.rem": "remui",
    "index.min": "minsi",
    "index.max": "maxsi",
}


class Renderer(abc.ABC):
    """Writes one function. A method that takes an op returns the name of its result."""

    # Those of the `func.func`.
    attributes = ""
    index_type = "index"
    max_words = 64

    def __init__(
        self, function: Function, machine: Machine, unused_buffers: int, unused_words: int
    ) -> None:
        self.function, self.machine = function, machine
        operands = function.buffers(Space.INPUT, Space.INOUT)
        results = function.buffers(Space.OUTPUT) + function.buffers(Space.SCRATCH)
        self._bindings = [*operands, *[None] * unused_buffers, *results]
        kinds = (_READ if not x or x.space is Space.INPUT else _WRITTEN for x in self._bindings)
        self.words = tuple(self.words_for(op.attribute) for op in function.arguments)
        if (count := sum(self.words) + unused_words) > self.max_words:
            raise IRError(
                f"{function.name} takes {count} words of sizes, and may take {self.max_words}"
            )
        self.layout = f"#hal.pipeline.layout<constants = {count}, bindings = [{', '.join(kinds)}]>"
        self._words = itertools.count()
        self._names: dict[Operand, str] = {}
        self._numbers = itertools.count()
        self._literals: list[str] = []
        self.lines: list[str] = []

    @property
    @abc.abstractmethod
    def workgroups(self) -> Dim:
        """The workload that the host passes."""

    @abc.abstractmethod
    def launch(self) -> str:
        """The rest of the export, which turns the workload `%count` into a grid."""

    @abc.abstractmethod
    def start(self) -> str | None:
        """Defines `%task`. Gives the header of a region, if only that part is to run."""

    @abc.abstractmethod
    def declare(self, buffer: Buffer, size: Operand) -> str: ...

    @abc.abstractmethod
    def read(self, buffer: Buffer, offset: Operand, lanes: int) -> str:
        """Elements as they are stored, so a flag is a byte."""

    @abc.abstractmethod
    def write(self, buffer: Buffer, offset: Operand, lanes: int, value: str) -> None: ...

    def body(self) -> str:
        ops = self.function.ops
        # IREE wants the buffers at the function's top level.
        needed = (op.name == "buffer" or self.function.task_count in op.results for op in ops)
        count = 1 + max(at for at, is_needed in enumerate(needed) if is_needed)
        self._ops(ops[:count])
        if header := self.start():
            self.lines.append(f"{header} {{")
        self._ops(ops[count:])
        return "\n".join([*self._literals, *self.lines, *["}"] * bool(header)])

    def name(self, value: Operand) -> str:
        if value not in self._names:
            name = self._names[value] = f"%v{next(self._numbers)}"
            if isinstance(value, int):
                self._literals.append(f"{name} = arith.constant {value} : {self.index_type}")
        return self._names[value]

    def names(self, values: Iterable[Operand]) -> str:
        return ", ".join(map(self.name, values))

    def value(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def binding(self, buffer: Buffer) -> str:
        position = self._bindings.index(buffer)
        return f"hal.interface.binding.subspan layout({self.layout}) binding({position})"

    def next_word(self) -> str:
        load = f"hal.interface.constant.load layout({self.layout})"
        return self.value(f"{load} ordinal({next(self._words)}) : i32")

    def _ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if op.body:
                self._control_flow(op)
            elif op.results:
                self._names[op.results[0]] = self.result(op)
            else:
                self.effect(op)

    def _control_flow(self, op: Op) -> None:
        assert op.body is not None
        types = ", ".join(map(type_of, op.body.results))
        if op.name == "if":
            header = f"scf.if {self.names(op.operands)}"
        else:
            counter, *carried = map(self.name, op.body.arguments)
            start, stop, step, *initial = map(self.name, op.operands)
            header = f"scf.for {counter} = {start} to {stop} step {step}"
            if op.results:
                pairs = ", ".join(map(" = ".join, zip(carried, initial, strict=True)))
                header = f"{self.names(op.results)} = {header} iter_args({pairs}) -> ({types})"
            header += f" : {self.index_type}" * (self.index_type != "index")
        self.lines.append(f"{header} {{")
        self._ops(op.body.ops)
        ending = f"scf.yield {self.names(op.body.results)} : {types}\n" if op.results else ""
        self.lines.append(f"{ending}}}")

    def effect(self, op: Op) -> None:
        match op.name, op.operands:
            case "store", (Buffer() as buffer, offset, Register() as value):
                name = self.name(value)
                if value.dtype is DType.i1:
                    bytes_ = vector_of("i8", value.lanes)
                    name = self.value(f"arith.extui {name} : {type_of(value)} to {bytes_}")
                self.write(buffer, offset, value.lanes, name)
            case _:
                raise IRError(f"a kernel for {self.machine.name} cannot hold {op.name}")

    def result(self, op: Op) -> str:
        (result,), operands = op.results, self.names(op.operands)
        if isinstance(result, Buffer):
            return self.declare(result, op.operands[0])
        if op.name == "argument":
            return self._argument(self.words_for(op.attribute))
        if op.name == "task_id":
            return "%task"
        if op.name in _ON_INDICES:
            return self.value(f"arith.{_ON_INDICES[op.name]} {operands} : {self.index_type}")
        if op.name == "index.less":
            return self.value(f"arith.cmpi slt, {operands} : {self.index_type}")
        if op.name == "to_index" and isinstance(x := op.operands[0], Register):
            return self.resized(operands, type_of(x), self.index_type)
        if not isinstance(result, Register):
            raise IRError(f"a kernel for {self.machine.name} cannot hold {op.name}")
        return self.register(op, result)

    def register(self, op: Op, result: Register) -> str:
        match op.name, op.operands:
            case "load", (Buffer() as buffer, offset):
                return self._load(buffer, offset, result)
            case "from_index", (index,):
                return self.resized(self.name(index), self.index_type, type_of(result))
            case "constant", _:
                return self.value(f"arith.constant {literal(op.attribute, result)}")
            case "convert" | "bitcast", (Register() as x,) if type_of(x) == type_of(result):
                return self.name(x)
            case "pack", parts:
                lanes = [x for part in parts for x in self._lanes_of(part)]
                return self.vector(lanes, element_of(result.dtype))
        return self.value(on_registers(op, self.names(op.operands), result))

    def _lanes_of(self, register: Operand) -> list[str]:
        assert isinstance(register, Register)
        return self.elements(self.name(register), element_of(register.dtype), register.lanes)

    def elements(self, vector: str, element: str, lanes: int) -> list[str]:
        if lanes == 1:
            return [vector]
        types = f"{element} from {vector_of(element, lanes)}"
        return [self.value(f"vector.extract {vector}[{at}] : {types}") for at in range(lanes)]

    def vector(self, elements: Sequence[str], element: str) -> str:
        if len(elements) == 1:
            return elements[0]
        type_ = vector_of(element, len(elements))
        return self.value(f"vector.from_elements {', '.join(elements)} : {type_}")

    def _load(self, buffer: Buffer, offset: Operand, result: Register) -> str:
        name = self.read(buffer, offset, result.lanes)
        if result.dtype is not DType.i1:
            return name
        type_ = vector_of(stored_element_of(result.dtype), result.lanes)
        zeros = self.value(f"arith.constant {'0' if result.lanes == 1 else 'dense<0>'} : {type_}")
        return self.value(f"arith.cmpi ne, {name}, {zeros} : {type_}")

    def words_for(self, argument: Dim) -> int:
        """How many 32-bit words the host passes for it."""
        return 2

    def _argument(self, count: int) -> str:
        words = [self.next_word() for _ in range(count)]
        if self.index_type == "i32":
            return words[0]
        # They are joined in 64 bits, since WebAssembly's `index` has only 32.
        whole, *rest = (self.value(f"arith.extui {x} : i32 to i64") for x in words)
        for high in rest:
            high = self.value(f"arith.shli {high}, {self.value('arith.constant 32 : i64')} : i64")
            whole = self.value(f"arith.ori {whole}, {high} : i64")
        return self.resized(whole, "i64", self.index_type)

    def resized(self, name: str, old: str, new: str) -> str:
        """A signed integer of type `index`, `i32` or `i64`, as another of them."""
        if old == new:
            return name
        cast = "index_cast" if "index" in (old, new) else "extsi" if new == "i64" else "trunci"
        return self.value(f"arith.{cast} {name} : {old} to {new}")
