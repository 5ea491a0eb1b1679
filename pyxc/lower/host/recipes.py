"""Names each value that is computed at load by how it is computed, whatever the program."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyxc.ir.graph import Value
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.mlir import Kernel
from pyxc.lower.host.commands import Command, Dispatch, Fill


class Recipe(NamedTuple):
    """Equal digests give equal bytes from equal parameters, which are listed by number."""

    digest: str
    parameters: tuple[int, ...] = ()


def recipes_of(
    commands: Sequence[Command], numbers: Mapping[Value, int], kernels: Mapping[Function, Kernel]
) -> dict[Value, Recipe]:
    """`numbers` has the parameters. Anything else that is read and not written is a constant."""
    recipes = {value: Recipe("parameter", (number,)) for value, number in numbers.items()}
    for command in commands:
        for value in command.reads:
            if value not in recipes:
                assert value.node is not None
                recipes[value] = Recipe(_digest(value.node["value"].tobytes()))
        sources = [recipes[each] for each in command.reads]
        merged = tuple(dict.fromkeys(number for each in sources for number in each.parameters))
        reads = [(each.digest, list(map(merged.index, each.parameters))) for each in sources]
        work: object = command.pattern if isinstance(command, Fill) else "copy"
        if isinstance(command, Dispatch):
            arguments = [op.attribute for op in command.function.arguments]
            work = kernels[command.function].text, command.function.tasks, arguments
        for at, value in enumerate(command.writes):
            recipes[value] = Recipe(_digest(work, reads, at, str(value.type)), merged)
    return recipes


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
