"""The C for each PTX instruction. One that has no rule is refused, so its module does not load."""

from tests.gpus.standin.frames import Frame
from tests.gpus.standin.instructions import control, floats, integers, moves, warps
from tests.gpus.standin.ptx import Instruction, is_float

_RULES = control.RULES | moves.RULES | warps.RULES | {"cvt": floats.convert}


def to_c(frame: Frame, instruction: Instruction) -> str:
    opcode, types = instruction.opcode, instruction.types
    by_type = floats.RULES if types and is_float(types[-1]) else integers.RULES
    if (rule := _RULES.get(opcode) or by_type.get(opcode)) is None:
        raise NotImplementedError(f"the instruction {'.'.join([opcode, *instruction.modifiers])}")
    code = rule(frame, instruction)
    if instruction.guard:
        return f"if ({frame.value(instruction.guard, 'pred')}) {{ {code} }}"
    return code
