"""A thread's state as a C struct, `t`, and each operand as an expression over it."""

import re

from tests.gpus.standin.ptx import Function, bits_of, is_float

_SPECIAL = {
    "%laneid": "t->thread.lane",
    **{
        f"%{name}.{axis}": f"{array}[{number}]"
        for name, array in [
            ("tid", "t->thread.index"),
            ("ctaid", "launch.block_index"),
            ("ntid", "launch.block"),
            ("nctaid", "launch.grid"),
        ]
        for number, axis in enumerate("xyz")
    },
}
_FLOAT = re.compile(r"0[fd]([0-9A-F]{8,16})")
_INTEGER = re.compile(r"(-?(?:0x[0-9A-Fa-f]+|\d+))U?")


def identifier(name: str) -> str:
    return "p_" + name.replace("%", "r_").replace("$", "_")


def literal(text: str) -> str | None:
    """A number's bits."""
    if found := _FLOAT.fullmatch(text):
        return f"0x{found[1]}ull"
    return f"({found[1]}ull)" if (found := _INTEGER.fullmatch(text)) else None


class Frame:
    """Every register is 64 bits, of which a narrower type's upper ones may be anything."""

    def __init__(self, function: Function, addresses: dict[str, str]) -> None:
        self._function, self._addresses = function, addresses
        self._used: set[str] = set()
        self._waits = 0

    def bits(self, operand: str) -> str:
        function, name = self._function, identifier(operand)
        if operand in function.registers or operand == "_":
            self._used.add(name)
            return f"t->{name}"
        if operand in function.arrays:
            return f"(u64)t->{name}"
        if operand in function.parameters and function.is_kernel:
            return f"(u64)launch.arguments[{function.parameters.index(operand)}]"
        if operand in function.parameters:
            return name
        if found := _SPECIAL.get(operand) or self._addresses.get(operand) or literal(operand):
            return found
        raise NotImplementedError(f"the operand {operand}")

    def value(self, operand: str, type_: str) -> str:
        """An integer is extended to 64 bits."""
        if type_ == "pred":
            return f"({'!' * operand.startswith('!')}({self.bits(operand.lstrip('!'))} & 1))"
        if is_float(type_):
            return f"{type_}_of({self.bits(operand)})"
        sign = "s" if type_[0] == "s" else "u"
        return f"(({sign}64)({sign}{bits_of(type_)}){self.bits(operand)})"

    def address(self, operand: str) -> str:
        base, _, offset = operand.strip("[]").partition("+")
        return f"({self.bits(base.strip())} + ({offset or 0}))"

    def targets(self, table: str) -> list[str]:
        return self._function.jump_tables[table]

    def wait(self, state: str) -> str:
        """Returns to the scheduler, which calls again once the other threads have arrived."""
        if not self._function.is_kernel:
            raise NotImplementedError("a wait outside a kernel's own body")
        self._waits += 1
        return f"t->thread.resume = {self._waits}; return {state}; resume{self._waits}:;"

    def resumption(self) -> str:
        cases = (f"case {n}: goto resume{n};" for n in range(1, self._waits + 1))
        return f"switch (t->thread.resume) {{ {' '.join(cases)} }}" if self._waits else ""

    def fields(self) -> str:
        registers = [f"u64 {name};" for name in sorted(self._used)]
        arrays = self._function.arrays.items()
        local = [f"_Alignas(16) u8 {identifier(name)}[{size}];" for name, size in arrays]
        return " ".join(["Thread thread;", *registers, *local])
