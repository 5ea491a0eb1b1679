"""Comparisons, branches, calls and barriers."""

from tests.gpus.standin.frames import Frame, identifier
from tests.gpus.standin.instructions.floats import lanes_of
from tests.gpus.standin.ptx import Instruction, elements_of, is_float

_ORDERED = {
    "eq": "{0} == {1}",
    # Unlike C's, it is false for NaN.
    "ne": "{0} < {1} || {0} > {1}",
    **dict.fromkeys(["lt", "lo"], "{0} < {1}"),
    **dict.fromkeys(["le", "ls"], "{0} <= {1}"),
    **dict.fromkeys(["gt", "hi"], "{0} > {1}"),
    **dict.fromkeys(["ge", "hs"], "{0} >= {1}"),
}
_COMPARISONS = {
    **_ORDERED,
    **{f"{name}u": f"isunordered({{0}}, {{1}}) || {test}" for name, test in _ORDERED.items()},
    "nan": "isunordered({0}, {1})",
    "num": "!isunordered({0}, {1})",
}


def _compare(frame: Frame, instruction: Instruction) -> str:
    """A second result is the comparison of the upper halves, or else the first one's opposite."""
    results, *operands = instruction.operands
    if is_float(instruction.type):
        lanes = lanes_of(frame, instruction, operands[:2])
    else:
        lanes = [[frame.value(each, instruction.type) for each in operands[:2]]]
    tests = [f"({_COMPARISONS[instruction.modifiers[0]].format(*lane)})" for lane in lanes]
    first, second = [*tests, f"!{tests[0]}"][:2]
    if join := instruction.choice({"and": "&", "or": "|", "xor": "^"}):
        first, second = (f"{x} {join} {frame.value(operands[2], 'pred')}" for x in (first, second))
    result, _, other = results.partition("|")
    also = f"{frame.bits(other)} = {second};" if other else ""
    return f"{{ int first = {first}; {also} {frame.bits(result)} = first; }}"


def _select(frame: Frame, instruction: Instruction) -> str:
    result, yes, no = map(frame.bits, instruction.operands[:3])
    return f"{result} = {frame.value(instruction.operands[3], 'pred')} ? {yes} : {no};"


def _call(frame: Frame, instruction: Instruction) -> str:
    (name,) = (each for each in instruction.operands if not each.startswith("("))
    passed = (x for each in instruction.operands if each != name for x in elements_of(each))
    return f"{identifier(name)}({', '.join(map(frame.bits, passed))});"


def _jump(frame: Frame, instruction: Instruction) -> str:
    number, table = instruction.operands
    cases = (f"case {n}: goto {identifier(x)};" for n, x in enumerate(frame.targets(table)))
    return f"switch ({frame.value(number, 'u32')}) {{ {' '.join(cases)} default: trap(); }}"


def _barrier(frame: Frame, instruction: Instruction) -> str:
    if "warp" in instruction.modifiers:
        return frame.wait("AWAITS_WARP")
    if "sync" not in instruction.modifiers or len(instruction.operands) > 1:
        raise NotImplementedError("a barrier for part of a block")
    return frame.wait("AWAITS_BLOCK")


RULES = {
    "setp": _compare,
    "selp": _select,
    "call": _call,
    "bra": lambda _, instruction: f"goto {identifier(instruction.operands[0])};",
    "brx": _jump,
    "trap": lambda *_: "trap(); return DONE;",
    **dict.fromkeys(["ret", "exit"], lambda *_: "return DONE;"),
    **dict.fromkeys(["bar", "barrier"], _barrier),
    # Threads run one at a time, so memory is always in order.
    **dict.fromkeys(["fence", "membar"], lambda *_: ""),
}
