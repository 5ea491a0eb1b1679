"""The text of a function of the loop IR, for people to read. Nothing parses it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pyxc.lower.codegen.loops.ir import Buffer, Function, Op, Operand, Register


def to_text(function: Function) -> str:
    threads = f", threads={function.threads}" * (function.threads > 1)
    lines = _Printer().block(function.ops)
    return "\n".join([f"loops {function.name}(tasks={function.tasks}{threads}) {{", *lines, "}\n"])


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Operand, int] = {}

    def block(self, ops: Sequence[Op]) -> list[str]:
        return [f"  {line}" for op in ops for line in self._lines(op)]

    def _names(self, values: Iterable[Operand]) -> str:
        numbers = self._numbers
        return ", ".join(
            str(each) if isinstance(each, int) else f"%{numbers.setdefault(each, len(numbers))}"
            for each in values
        )

    def _lines(self, op: Op) -> Iterator[str]:
        head = f"{self._names(op.results)} = {op.name}" if op.results else op.name
        if op.body is None:
            yield " ".join(filter(None, [head, self._details(op), _type_of(op)]))
            return
        if op.name == "if":
            yield f"if {self._names(op.operands)} {{"
        else:
            counter, *carried = (self._names([each]) for each in op.body.arguments)
            start, stop, step, *initial = (self._names([each]) for each in op.operands)
            state = "".join(f", {new} = {old}" for new, old in zip(carried, initial, strict=True))
            yield f"{head} {counter} = {start} to {stop} step {step}{state} {{"
        yield from self.block(op.body.ops)
        if op.body.results:
            yield f"  yield {self._names(op.body.results)}"
        yield "}"

    def _details(self, op: Op) -> str:
        if op.name in ("load", "store", "prefetch"):
            buffer, offset, *value = (self._names([each]) for each in op.operands)
            return ", ".join([f"{buffer}[{offset}]", *value])
        if op.results and isinstance(declared := op.results[0], Buffer):
            return declared.space.value + f" {declared.position}" * (declared.position is not None)
        attribute = op.attribute
        if isinstance(attribute, np.ndarray):
            attribute = attribute.tolist() if attribute.ndim else attribute[()]
        given = [self._names(op.operands), "" if attribute is None else str(attribute)]
        return ", ".join(filter(None, given))


def _type_of(op: Op) -> str:
    match op.results:
        case [Buffer(dtype=dtype, size=size)]:
            return f": {dtype}[{size}]"
        case [Register(dtype=dtype, lanes=lanes)]:
            return f": {dtype}" if lanes == 1 else f": {dtype}x{lanes}"
    return ""
