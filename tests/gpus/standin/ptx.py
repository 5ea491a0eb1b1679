"""Reading PTX, as LLVM writes it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TYPE = re.compile(r"[bus](8|16|32|64)|b?f16(x2)?|t?f32|f64|pred")
_VARIABLE = re.compile(
    r"^(?:\.\w+ )?\.(global|const|shared) \.align (\d+) \.(\w+) ([\w$]+)"
    r"(?:\[(\d*)\])?(?: = ([^;]*))?;",
    re.MULTILINE,
)
_FUNCTION = re.compile(
    r"\.(entry|func)\s+(?:\(([^)]*)\)\s*)?([\w$]+)\s*\(([^)]*)\)[^{;]*\{\n(.*?)\n\}$",
    re.DOTALL | re.MULTILINE,
)
# The name that ends each declaration of a list, and the length of an array.
_DECLARED = re.compile(r"([%\w$]+)(?:[\[<](\d+)[\]>])?\s*(?:,|$)")
_SCOPE_OR_LABEL = re.compile(r"[{}]\s*|([\w$]+):(?!:)\s*")
_OPERAND = re.compile(r"\s*(\{[^}]*\}|\([^)]*\)|[^,]+)")


class Variable(NamedTuple):
    space: str
    alignment: int
    type: str
    name: str
    # Dynamic shared memory has a length of 0.
    length: int
    values: list[str]


class Instruction(NamedTuple):
    opcode: str
    modifiers: list[str]
    operands: list[str]
    # The predicate under which it runs.
    guard: str | None
    # LLVM may widen a load past a buffer's end. It then says which bytes it needs, a bit for each.
    used_bytes: int | None = None

    @property
    def types(self) -> list[str]:
        return [each for each in self.modifiers if _TYPE.fullmatch(each)]

    @property
    def type(self) -> str:
        """That of its operands."""
        return self.types[-1]

    def choice(self, table: dict[str, str]) -> str:
        """The table's entry for one of its modifiers, if it has any."""
        return next((table[each] for each in self.modifiers if each in table), "")


class Function(NamedTuple):
    name: str
    is_kernel: bool
    # A result comes first.
    parameters: list[str]
    registers: set[str]
    # The bytes of each local array, and of each argument that it passes.
    arrays: dict[str, int]
    # A string is a label.
    body: list[Instruction | str]
    jump_tables: dict[str, list[str]]


class Module(NamedTuple):
    variables: list[Variable]
    functions: list[Function]


def bits_of(type_: str) -> int:
    return 1 if type_ == "pred" else 32 if type_.endswith("x2") else int(type_.lstrip("bfsu"))


def is_float(type_: str) -> bool:
    return "f" in type_


def elements_of(operand: str) -> list[str]:
    """Of a vector or a list. Any other operand is its own."""
    return re.findall(r"[^{}(),\s]+", operand)


def parse(text: str) -> Module:
    text = re.sub(r"\s*//.*", "", text)
    variables = [
        Variable(space, int(alignment), type_, name, _length(length), elements_of(values or ""))
        for found in _VARIABLE.finditer(text)
        for space, alignment, type_, name, length, values in [found.groups()]
    ]
    return Module(variables, [_function(*found) for found in _FUNCTION.findall(text)])


def _length(text: str | None) -> int:
    return 1 if text is None else int(text or 0)


def _function(kind: str, result: str, name: str, parameters: str, body: str) -> Function:
    names = [each for part in (result, parameters) for each, _ in _DECLARED.findall(part)]
    function = Function(name, kind == "entry", names, set(), {}, [], {})
    used_bytes = None
    for statement in _statements(body):
        if statement.endswith(":"):
            function.body.append(statement[:-1])
        elif statement.startswith(".reg"):
            for each, count in _DECLARED.findall(statement):
                numbered = [f"{each}{number}" for number in range(int(count or 0))]
                function.registers.update(numbered or [each])
        elif statement.startswith((".local", ".param")):
            ((each, size),) = _DECLARED.findall(statement)
            function.arrays[each] = max(int(size or 8), function.arrays.get(each, 0))
        elif statement.startswith(".branchtargets"):
            function.jump_tables[str(function.body.pop())] = elements_of(statement)[1:]
        elif found := re.fullmatch(r'\.pragma "used_bytes_mask (\w+)"', statement):
            used_bytes = int(found[1], 0)
        elif not statement.startswith(".pragma"):
            function.body.append(_instruction(statement)._replace(used_bytes=used_bytes))
            used_bytes = None
    return function


def _statements(body: str) -> Iterator[str]:
    """Scopes are dropped: LLVM reuses a name only once its last value is dead."""
    for piece in body.split(";"):
        piece = " ".join(piece.split())
        while found := _SCOPE_OR_LABEL.match(piece):
            if found[1]:
                yield f"{found[1]}:"
            piece = piece[found.end() :]
        if piece:
            yield piece


def _instruction(text: str) -> Instruction:
    guard = None
    if text.startswith("@"):
        guard, text = text[1:].split(" ", 1)
    head, _, rest = text.partition(" ")
    opcode, *modifiers = head.split(".")
    return Instruction(opcode, modifiers, [x.strip() for x in _OPERAND.findall(rest)], guard)
