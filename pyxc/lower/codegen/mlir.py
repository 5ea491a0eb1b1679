"""Renders the loop IR for IREE's CPU backend, in MLIR's `scf`, `vector` and `arith` dialects."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyxc.errors import IRError
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import Array, DType
from pyxc.lower.codegen.loops.ir import Buffer, Function, Op, Operand, Register, Space

# A thread claims this many workgroups at once. Only the first of them works, which keeps it fair.
_WORKGROUPS_IN_TASK = 8
# The pipeline that tiles and vectorizes nothing.
_ATTRIBUTES = (
    "translation_info = #iree_codegen.translation_info<pipeline = #iree_cpu.pipeline<Default>>"
)
_READ = "#hal.pipeline.binding<storage_buffer, ReadOnly>"
_WRITTEN = "#hal.pipeline.binding<storage_buffer>"

_ON_FLOATS = {
    **{name: f"arith.{name}f" for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{name: f"math.{name}" for name in ("floor", "sqrt", "rsqrt", "exp", "log", "copysign")},
    **{name: f"math.{name}" for name in ("sin", "cos", "tanh", "atan2")},
    "max": "arith.maximumf",
    "min": "arith.minimumf",
    "abs": "math.absf",
    "round": "math.roundeven",
    "equal": "arith.cmpf oeq,",
    "not_equal": "arith.cmpf une,",
    "less": "arith.cmpf olt,",
    "less_equal": "arith.cmpf ole,",
}
# `{}` is `s` for a signed type and `u` for an unsigned one.
_ON_INTEGERS = {
    **{name: f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{name: f"arith.{name}{{}}i" for name in ("div", "rem", "max", "min")},
    "abs": "math.absi",
    "shift_left": "arith.shli",
    "shift_right": "arith.shrui",
    "equal": "arith.cmpi eq,",
    "not_equal": "arith.cmpi ne,",
    "less": "arith.cmpi {}lt,",
    "less_equal": "arith.cmpi {}le,",
}
_ON_INDICES = {
    "index.add": "addi",
    "index.mul": "muli",
    "index.div": "divui",
    "index.rem": "remui",
    "index.min": "minsi",
    "index.max": "maxsi",
}


def workgroups_for(function: Function) -> Dim:
    return 1 if function.tasks == 1 else function.tasks * _WORKGROUPS_IN_TASK


_EXECUTABLE = """\
hal.executable.source private @{name} {{
hal.executable.export public @{name} ordinal(0) layout({layout}) \
count(%device: !hal.device, %count: index) -> (index, index, index) {{ \
%one = arith.constant 1 : index hal.return %count, %one, %one : index, index, index }}
builtin.module {{
func.func @{name}() attributes {{{attributes}}} {{
{body}
return
}}
}} }}
"""


class Kernel(NamedTuple):
    name: str
    text: str


def render(function: Function, unused_buffers: int = 0, unused_words: int = 0) -> Kernel:
    """An executable of IREE's. Its text does not depend on the program that dispatches it.

    It binds the operands, the unused buffers, the outputs and the scratch buffers, in that order.
    Its constants are 32-bit words: the low and high half of each argument, and the unused ones.
    """
    operands = function.buffers(Space.INPUT, Space.INOUT)
    results = function.buffers(Space.OUTPUT) + function.buffers(Space.SCRATCH)
    bindings = [*operands, *[None] * unused_buffers, *results]
    kinds = ", ".join(_READ if not x or x.space is Space.INPUT else _WRITTEN for x in bindings)
    words = 2 * len(function.arguments) + unused_words
    layout = f"#hal.pipeline.layout<constants = {words}, bindings = [{kinds}]>"
    body = _Renderer(layout, bindings).body(function)
    name = f"{function.name}_{hashlib.sha256((layout + body).encode()).hexdigest()[:16]}"
    text = _EXECUTABLE.format(name=name, layout=layout, attributes=_ATTRIBUTES, body=body)
    return Kernel(name, text)


def _element(dtype: DType) -> str:
    """MLIR's integers have no sign, and only bits are ever moved as bf16."""
    return {DType.bf16: "i16", DType.u8: "i8"}.get(dtype, dtype.name)


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"vector<{lanes}x{element}>"


def _type(value: Operand) -> str:
    if isinstance(value, Register):
        return _vector(_element(value.dtype), value.lanes)
    if isinstance(value, Buffer):
        size = value.size if isinstance(value.size, int) else "?"
        return f"memref<{size}x{'i8' if value.dtype is DType.i1 else _element(value.dtype)}>"
    return "index"


def _literal(array: Array, register: Register) -> str:
    if register.dtype is DType.i1:
        return "true" if array else "false"
    if register.lanes > 1:
        return f"dense<{array.tolist()}> : {_type(register)}"
    if register.dtype.is_float:
        return f"{int(array.view(f'u{array.itemsize}')):#x} : {_type(register)}"
    return f"{int(array.view(f'i{array.itemsize}'))} : {_type(register)}"


def _sign(dtype: DType) -> str:
    return "u" if dtype in (DType.u8, DType.i1) else "s"


def _conversion(old: DType, new: DType) -> str:
    if old.is_float != new.is_float:
        return f"fpto{_sign(new)}i" if old.is_float else f"{_sign(old)}itofp"
    if new.bits < old.bits:
        return "truncf" if old.is_float else "trunci"
    return "extf" if old.is_float else f"ext{_sign(old)}i"


class _Renderer:
    def __init__(self, layout: str, bindings: Sequence[Buffer | None]) -> None:
        self._layout, self._bindings = layout, bindings
        self._words = itertools.count()
        self._names: dict[Operand, str] = {}
        self._numbers = itertools.count()
        self._literals: list[str] = []
        self._lines: list[str] = []

    def body(self, function: Function) -> str:
        group = self._value("hal.interface.workgroup.id[0] : index")
        per_task, one = self.name(_WORKGROUPS_IN_TASK), self.name(1)
        self._lines.append(f"%task = arith.divui {group}, {per_task} : index")
        first = self._value(f"arith.remui {group}, {per_task} : index")
        # IREE wants the buffers at the function's top level.
        count = 1 + max(at for at, op in enumerate(function.ops) if op.name == "buffer")
        self._ops(function.ops[:count])
        self._lines.append(f"scf.for %once = {first} to {one} step {one} {{")
        self._ops(function.ops[count:])
        return "\n".join([*self._literals, *self._lines, "}"])

    def name(self, value: Operand) -> str:
        if value not in self._names:
            name = self._names[value] = f"%v{next(self._numbers)}"
            if isinstance(value, int):
                self._literals.append(f"{name} = arith.constant {value} : index")
        return self._names[value]

    def _list(self, values: Iterable[Operand]) -> str:
        return ", ".join(map(self.name, values))

    def _value(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {text}")
        return name

    def _ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if op.body:
                self._control_flow(op)
            elif op.name in ("store", "prefetch"):
                self._effect(op)
            else:
                self._names[op.results[0]] = self._result(op)

    def _control_flow(self, op: Op) -> None:
        assert op.body is not None
        types = ", ".join(map(_type, op.results))
        if op.name == "if":
            header = f"scf.if {self._list(op.operands)}"
        else:
            counter, *carried = map(self.name, op.body.arguments)
            start, stop, step, *initial = map(self.name, op.operands)
            header = f"scf.for {counter} = {start} to {stop} step {step}"
            if op.results:
                pairs = ", ".join(map(" = ".join, zip(carried, initial, strict=True)))
                header = f"{self._list(op.results)} = {header} iter_args({pairs}) -> ({types})"
        self._lines.append(f"{header} {{")
        self._ops(op.body.ops)
        ending = f"scf.yield {self._list(op.body.results)} : {types}\n" if op.results else ""
        self._lines.append(f"{ending}}}")

    def _place(self, op: Op) -> str:
        return f"{self.name(op.operands[0])}[{self.name(op.operands[1])}]"

    def _effect(self, op: Op) -> None:
        place, memory = self._place(op), _type(op.operands[0])
        if op.name == "prefetch":
            self._lines.append(f"memref.prefetch {place}, read, locality<2>, data : {memory}")
            return
        value = op.operands[2]
        assert isinstance(value, Register)
        name, type_ = self.name(value), _type(value)
        if value.dtype is DType.i1:
            type_ = _vector("i8", value.lanes)
            name = self._value(f"arith.extui {name} : {_type(value)} to {type_}")
        if value.lanes == 1:
            self._lines.append(f"memref.store {name}, {place} : {memory}")
        else:
            self._lines.append(f"vector.store {name}, {place} : {memory}, {type_}")

    def _load(self, op: Op, result: Register) -> str:
        place, memory, is_flag = self._place(op), _type(op.operands[0]), result.dtype is DType.i1
        type_ = _vector("i8", result.lanes) if is_flag else _type(result)
        if result.lanes == 1:
            name, zero = self._value(f"memref.load {place} : {memory}"), "0"
        else:
            name, zero = self._value(f"vector.load {place} : {memory}, {type_}"), "dense<0>"
        if not is_flag:
            return name
        zeros = self._value(f"arith.constant {zero} : {type_}")
        return self._value(f"arith.cmpi ne, {name}, {zeros} : {type_}")

    def _declare(self, buffer: Buffer, size: Operand) -> str:
        name = self.name(buffer)
        if buffer.space is Space.PRIVATE:
            text = f"memref.alloca() alignment = 64 : {_type(buffer)}"
        else:
            sizes = "" if isinstance(buffer.size, int) else f"{{{self.name(size)}}}"
            binding = f"layout({self._layout}) binding({self._bindings.index(buffer)})"
            text = f"hal.interface.binding.subspan {binding} : {_type(buffer)}{sizes}"
        self._lines.append(f"{name} = {text}")
        return name

    def _argument(self) -> str:
        load = f"hal.interface.constant.load layout({self._layout})"
        words = [self._value(f"{load} ordinal({next(self._words)}) : i32") for _ in range(2)]
        low, high = (self._value(f"arith.index_castui {each} : i32 to index") for each in words)
        high = self._value(f"arith.shli {high}, {self.name(32)} : index")
        return self._value(f"arith.ori {low}, {high} : index")

    def _address(self, buffer: Operand) -> str:
        name, type_ = self.name(buffer), _type(buffer)
        return self._value(f"memref.extract_aligned_pointer_as_index {name} : {type_} -> index")

    def _result(self, op: Op) -> str:
        (result,), operands = op.results, self._list(op.operands)
        if isinstance(result, Buffer):
            return self._declare(result, op.operands[0])
        if op.name == "argument":
            return self._argument()
        if op.name == "task_id":
            return "%task"
        if op.name in _ON_INDICES:
            return self._value(f"arith.{_ON_INDICES[op.name]} {operands} : index")
        if op.name in ("from_index", "to_index"):
            types = f"{_type(op.operands[0])} to {_type(result)}"
            return self._value(f"arith.index_cast {operands} : {types}")
        if not isinstance(result, Register):
            raise IRError(f"a CPU kernel cannot hold {op.name}")
        if op.name == "load":
            return self._load(op, result)
        if op.name == "constant":
            return self._value(f"arith.constant {_literal(op.attribute, result)}")
        if op.name == "is_same_memory":
            addresses = ", ".join(map(self._address, op.operands))
            return self._value(f"arith.cmpi eq, {addresses} : index")
        if op.name in ("convert", "bitcast") and _type(op.operands[0]) == _type(result):
            return operands
        return self._value(_on_registers(op, operands, result))


def _on_registers(op: Op, operands: str, result: Register) -> str:
    first = op.operands[0]
    assert isinstance(first, Register)
    old, new = _type(first), _type(result)
    match op.name:
        case "broadcast":
            return f"vector.broadcast {operands} : {old} to {new}"
        case "extract" if result.lanes == 1:
            return f"vector.extract {operands}[{op.attribute}] : {new} from {old}"
        case "extract":
            lanes = list(range(op.attribute, op.attribute + result.lanes))
            return f"vector.shuffle {operands}, {operands} {lanes} : {old}, {old}"
        case "pack":
            return f"vector.from_elements {operands} : {new}"
        case "select":
            return f"arith.select {operands} : {old}, {new}"
        case "fma":
            return f"{'math' if result.lanes == 1 else 'vector'}.fma {operands} : {new}"
        case "bitcast":
            return f"arith.bitcast {operands} : {old} to {new}"
        case "convert":
            return f"arith.{_conversion(first.dtype, result.dtype)} {operands} : {old} to {new}"
    table = _ON_FLOATS if first.dtype.is_float else _ON_INTEGERS
    if op.name not in table:
        raise IRError(f"a kernel cannot compute {op.name} of {first.dtype}")
    return f"{table[op.name].format(_sign(first.dtype))} {operands} : {old}"
