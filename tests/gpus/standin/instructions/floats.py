"""Float arithmetic and conversions. An approximate instruction gives the rounded, exact result."""

from tests.gpus.standin.frames import Frame
from tests.gpus.standin.ptx import Instruction, bits_of, is_float

# `{f}` is the suffix of C's functions for `float`.
_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    **dict.fromkeys(["fma", "mad"], "fma{f}({0}, {1}, {2})"),
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "copysign": "copysign{f}({1}, {0})",
    "min": "minimum({0}, {1}, {keeps_nan})",
    "max": "maximum({0}, {1}, {keeps_nan})",
    "rcp": "1 / {0}",
    "sqrt": "sqrt{f}({0})",
    "rsqrt": "1 / sqrt({0})",
    "ex2": "exp2({0})",
    "lg2": "log2({0})",
    "sin": "sin({0})",
    "cos": "cos({0})",
    "tanh": "tanh({0})",
}
_CLASSES = {"finite": "isfinite", "infinite": "isinf", "notanumber": "isnan", "number": "!isnan"}
_ROUNDINGS = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_TO_WHOLE = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def lanes_of(frame: Frame, instruction: Instruction, operands: list[str]) -> list[list[str]]:
    """The operands' values: those of each half, if the type is a pair."""
    type_ = instruction.type.removesuffix("x2")
    shifts = [0] if type_ == instruction.type else [0, 16]
    bits = [_flushed(instruction, type_, frame.bits(each)) for each in operands]
    return [[f"{type_}_of({each} >> {shift})" for each in bits] for shift in shifts]


def _flushed(instruction: Instruction, type_: str, bits: str) -> str:
    return f"flush_subnormal({bits})" if type_ == "f32" and "ftz" in instruction.modifiers else bits


def _assign(frame: Frame, instruction: Instruction, type_: str, lanes: list[str]) -> str:
    type_ = type_.removesuffix("x2")
    if "sat" in instruction.modifiers:
        lanes = [f"fmin(fmax({each}, 0), 1)" for each in lanes]
    bits = " | ".join(f"bits_of_{type_}({each}) << {16 * at}" for at, each in enumerate(lanes))
    code = f"{frame.bits(instruction.operands[0])} = {_flushed(instruction, type_, bits)};"
    rounding = instruction.choice(_ROUNDINGS)
    if (rounding and type_ == "bf16") or {"relu", "satfinite"} & set(instruction.modifiers):
        raise NotImplementedError(f"the modifiers {instruction.modifiers}")
    return f"fesetround({rounding}); {code} fesetround(FE_TONEAREST);" if rounding else code


def _arithmetic(frame: Frame, instruction: Instruction) -> str:
    formula = _FORMULAS[instruction.opcode]
    if f"{{{len(instruction.operands) - 2}}}" not in formula:
        raise NotImplementedError(f"{instruction.opcode} of {instruction.operands[1:]}")
    names = {
        "f": "f" * (instruction.type == "f32"),
        "keeps_nan": instruction.modifiers.count("NaN"),
    }
    lanes = lanes_of(frame, instruction, instruction.operands[1:])
    results = [formula.format(*lane, **names) for lane in lanes]
    return _assign(frame, instruction, instruction.type, results)


def _classify(frame: Frame, instruction: Instruction) -> str:
    (result, x), test = instruction.operands, _CLASSES[instruction.modifiers[0]]
    return f"{frame.bits(result)} = !!{test}({frame.value(x, instruction.type)});"


def convert(frame: Frame, instruction: Instruction) -> str:
    (result, *operands), (to, source) = instruction.operands, instruction.types
    if is_float(source):
        whole = instruction.choice(_TO_WHOLE)
        values = [f"{whole}({each})" for each in lanes_of(frame, instruction, operands)[0]]
    else:
        values = [frame.value(operands[0], source)]
    if is_float(to):
        # Of a pair, the first operand is the upper half.
        return _assign(frame, instruction, to, values[::-1])
    if is_float(source):
        nan = 1 << bits_of(to) - 1 if 64 in (bits_of(source), bits_of(to)) else 0
        arguments = f"{values[0]}, {bits_of(to)}, {int(to[0] == 's')}, {nan}ull"
        return f"{frame.bits(result)} = saturated({arguments});"
    if "sat" in instruction.modifiers:
        raise NotImplementedError("a saturating conversion between integers")
    return f"{frame.bits(result)} = ({to}){values[0]};"


RULES = dict.fromkeys(_FORMULAS, _arithmetic) | {"testp": _classify}
