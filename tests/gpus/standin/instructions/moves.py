"""Moves between registers, and loads and stores."""

from tests.gpus.standin.frames import Frame
from tests.gpus.standin.ptx import Instruction, bits_of, elements_of

_SPACES = {
    **dict.fromkeys(["shared", "shared::cta"], "SHARED"),
    **dict.fromkeys(["global", "const"], "GLOBAL"),
    **dict.fromkeys(["local", "param", "param::entry", "param::func"], "PRIVATE"),
}


def _move(frame: Frame, instruction: Instruction) -> str:
    """Either side may be a vector of narrower registers."""
    results, sources = ([*map(frame.bits, elements_of(each))] for each in instruction.operands)
    if len(results) == len(sources) == 1:
        return f"{results[0]} = {sources[0]};"
    width = bits_of(instruction.type) // max(len(results), len(sources))
    if len(results) == 1:
        parts = (f"(u64)(u{width}){each} << {at * width}" for at, each in enumerate(sources))
        return f"{results[0]} = {' | '.join(parts)};"
    parts = (f"{each} = whole >> {at * width};" for at, each in enumerate(results))
    return f"{{ u64 whole = {sources[0]}; {' '.join(parts)} }}"


def _convert_address(frame: Frame, instruction: Instruction) -> str:
    """A shared address is an offset. All others are the host's own."""
    result, address = map(frame.bits, instruction.operands)
    base = "(u64)shared_memory" if instruction.choice(_SPACES) == "SHARED" else "0"
    return f"{result} = {address} {'-' if 'to' in instruction.modifiers else '+'} {base};"


def _access(frame: Frame, instruction: Instruction) -> str:
    is_load = instruction.opcode == "ld"
    vector, address = instruction.operands[:: 1 if is_load else -1]
    space, size = instruction.choice(_SPACES) or "GENERIC", bits_of(instruction.type) // 8
    registers = list(map(frame.bits, elements_of(vector)))
    extension = f"({instruction.type})" if instruction.type[0] == "s" else ""
    lines = [f"u64 at = {frame.address(address)};"]
    if len(registers) > 1:
        lines.append(f"require_alignment(at, {size * len(registers)});")
    for number, register in enumerate(registers):
        place = f"{space}, at + {number * size}, {size}"
        if not is_load:
            lines.append(f"store({place}, {register});")
        elif instruction.used_bytes is None:
            lines.append(f"{register} = {extension}load({place});")
        else:
            mask = instruction.used_bytes >> number * size
            lines.append(f"{register} = {extension}load_some({place}, {mask});")
    return f"{{ {' '.join(lines)} }}"


def _copy(frame: Frame, instruction: Instruction) -> str:
    """`cp.async` copies at once, so there is nothing to commit or wait for."""
    if "global" not in instruction.modifiers:
        return ""
    to, source, size, *filled = instruction.operands
    read = frame.value(filled[0], "u32") if filled else size
    return f"copy_to_shared({frame.address(to)}, {frame.address(source)}, {size}, {read});"


RULES = {"mov": _move, "cvta": _convert_address, "ld": _access, "st": _access, "cp": _copy}
