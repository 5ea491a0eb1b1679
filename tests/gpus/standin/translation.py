"""Turns a PTX module into a library, which the driver loads.

python -m tests.gpus.standin.translation DRIVER OUTPUT < module.ptx
"""

import sys
from pathlib import Path

from tests.gpus.standin import building, instructions, ptx
from tests.gpus.standin.frames import Frame, identifier, literal


def translate(text: str) -> str:
    module = ptx.parse(text)
    tables = [each for each in module.variables if each.space != "shared"]
    offsets, shared_bytes = _shared_layout(module.variables)
    addresses = {each.name: f"(u64)tables.{identifier(each.name)}" for each in tables} | offsets
    lines = ['#include "kernel.h"', _tables(tables)]
    lines += [f"{_signature(each)};" for each in module.functions if not each.is_kernel]
    lines += [_function(each, addresses, shared_bytes) for each in module.functions]
    return "\n".join(lines)


def _shared_layout(variables: list[ptx.Variable]) -> tuple[dict[str, str], int]:
    """Each shared variable's offset, and the bytes that come before the dynamic ones."""
    offsets, end = {}, 0
    for each in sorted(variables, key=lambda each: not each.length):
        if each.space == "shared":
            end += -end % each.alignment
            offsets[each.name] = f"{end}ull"
            end += each.length * ptx.bits_of(each.type) // 8
    return offsets, end


def _tables(variables: list[ptx.Variable]) -> str:
    """They are one struct, so that a kernel's loads can be checked against one range."""
    fields = "".join(
        f"_Alignas({each.alignment}) u{ptx.bits_of(each.type)} "
        f"{identifier(each.name)}[{each.length}];"
        for each in variables
    )
    rows = (", ".join(literal(x) or x for x in each.values) for each in variables)
    return f"static struct {{ {fields} }} tables = {{ {', '.join(f'{{{row}}}' for row in rows)} }};"


def _signature(function: ptx.Function) -> str:
    """Each parameter is the address of the caller's array."""
    parameters = ", ".join(f"u64 {identifier(each)}" for each in function.parameters)
    return f"static State {identifier(function.name)}({parameters})"


def _function(function: ptx.Function, addresses: dict[str, str], shared_bytes: int) -> str:
    frame, name = Frame(function, addresses), identifier(function.name)
    statements = [
        f"{identifier(each)}:;" if isinstance(each, str) else instructions.to_c(frame, each)
        for each in function.body
    ]
    body = "\n".join([frame.resumption(), *statements, "return DONE;"])
    struct = f"struct {name} {{ {frame.fields()} }};\n"
    if not function.is_kernel:
        return f"{struct}{_signature(function)} {{ struct {name} own, *t = &own;\n{body}\n}}"
    return (
        f"{struct}static State {name}(Thread *self) {{ struct {name} *t = (void *)self;\n{body}\n}}"
        f'\nconst Kernel kernel_{function.name} = {{ "{function.name}", {name}, '
        f"sizeof(struct {name}), {shared_bytes}, &tables, sizeof tables }};"
    )


if __name__ == "__main__":
    driver, output = sys.argv[1:]
    code = translate(sys.stdin.read())
    # Most kernels take longer to optimize than to run.
    building.gcc(Path(output), "-O0", "-xc", "-", "-xnone", driver, "-lm", source=code)
