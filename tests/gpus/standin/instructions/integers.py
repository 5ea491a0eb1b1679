"""Arithmetic on integers, bits and predicates."""

from tests.gpus.standin.frames import Frame
from tests.gpus.standin.ptx import Instruction, bits_of

# Over operands that are extended to 64 bits, from `{n}`. Amounts and places are always `u32`.
_FORMULAS = {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    # A GPU's division never traps.
    "div": "{1} == 0 ? ~0ull : {signed} && {1} == -1 ? -{0} : {0} / {1}",
    "rem": "{1} == 0 ? ~0ull : {signed} && {1} == -1 ? 0 : {0} % {1}",
    "popc": "__builtin_popcountll({0})",
    "clz": "{0} ? __builtin_clzll({0}) - (64 - {n}) : {n}",
    "brev": "reverse_bits({0}, {n})",
    "prmt": "permute_bytes({0}, {1}, {2})",
    "shl": "shift_left({0}, {1})",
    "shr": "shift_right({0}, {1}, {signed})",
    "bfe": "extract_field({0}, {1}, {2}, {n}, {signed})",
    "bfi": "insert_field({0}, {1}, {2}, {3}, {n})",
}
_FIRST_AMOUNT = {"shl": 1, "shr": 1, "bfe": 1, "bfi": 2}


def _values(frame: Frame, instruction: Instruction) -> list[str]:
    operands = instruction.operands[1:]
    first = _FIRST_AMOUNT.get(instruction.opcode, len(operands))
    types = [instruction.type] * first + ["u32"] * (len(operands) - first)
    return list(map(frame.value, operands, types))


def _by_formula(frame: Frame, instruction: Instruction) -> str:
    type_, modifiers = instruction.type, instruction.modifiers
    if modifiers != [type_]:
        raise NotImplementedError(f"{instruction.opcode} with the modifiers {modifiers}")
    names = {"n": bits_of(type_), "signed": int(type_[0] == "s")}
    code = _FORMULAS[instruction.opcode].format(*_values(frame, instruction), **names)
    return f"{frame.bits(instruction.operands[0])} = {code};"


def _sum(frame: Frame, instruction: Instruction, x: str, y: str) -> str:
    """`addc`, `subc` and `madc` take in the carry, and `.cc` gives it out."""
    if "sat" in instruction.modifiers:
        raise NotImplementedError("a saturating sum")
    result, n = frame.bits(instruction.operands[0]), bits_of(instruction.type)
    sign = "-" if instruction.opcode.startswith("sub") else "+"
    carry = f"{sign} t->thread.carry" if instruction.opcode.endswith("c") else ""
    if "cc" not in instruction.modifiers:
        return f"{result} = {x} {sign} {y} {carry};"
    total = f"(unsigned __int128)(u{n})({x}) {sign} (u{n})({y}) {carry}"
    return f"{{ __int128 sum = {total}; {result} = sum; t->thread.carry = sum >> {n} & 1; }}"


def _add(frame: Frame, instruction: Instruction) -> str:
    return _sum(frame, instruction, *_values(frame, instruction))


def _multiply(frame: Frame, instruction: Instruction) -> str:
    x, y = _values(frame, instruction)[:2]
    is_high = "hi" in instruction.modifiers
    product = (
        f"(u64)((__int128){x} * {y} >> {bits_of(instruction.type)})" if is_high else f"{x} * {y}"
    )
    if instruction.opcode == "mul":
        return f"{frame.bits(instruction.operands[0])} = {product};"
    return _sum(frame, instruction, product, frame.bits(instruction.operands[3]))


def _funnel_shift(frame: Frame, instruction: Instruction) -> str:
    low, high, by = _values(frame, instruction)
    by = f"({by} & 31)" if "wrap" in instruction.modifiers else f"({by} > 32 ? 32 : {by})"
    shift = f"<< {by} >> 32" if "l" in instruction.modifiers else f">> {by}"
    return f"{frame.bits(instruction.operands[0])} = ({high} << 32 | {low}) {shift};"


RULES = {
    **dict.fromkeys(_FORMULAS, _by_formula),
    **dict.fromkeys(["add", "addc", "sub", "subc"], _add),
    **dict.fromkeys(["mul", "mad", "madc"], _multiply),
    "shf": _funnel_shift,
}
