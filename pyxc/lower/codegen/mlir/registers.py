"""MLIR's types, literals and ops for the loop IR's registers."""

from pyxc.errors import IRError
from pyxc.ir.dtypes import Array, DType
from pyxc.lower.codegen.loops.ir import Op, Register

_ON_FLOATS = {
    **{name: f"arith.{name}f" for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{name: f"math.{name}" for name in ("floor", "sqrt", "rsqrt", "exp", "log", "copysign")},
    **{name: f"math.{name}" for name in ("sin", "cos", "tanh", "atan2", "erf", "log1p", "expm1")},
    "pow": "math.powf",
    "max": "arith.maximumf",
    "min": "arith.minimumf",
    "abs": "math.absf",
    "round": "math.roundeven",
    "equal": "arith.cmpf oeq,",
    "not_equal": "arith.cmpf une,",
    "less": "arith.cmpf olt,",
    "less_equal": "arith.cmpf ole,",
}
# `{}` is `s` for a signed type and `u` for an unsigned one.
_ON_INTEGERS = {
    **{name: f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{name: f"arith.{name}{{}}i" for name in ("div", "rem", "max", "min")},
    "abs": "math.absi",
    "shift_left": "arith.shli",
    "shift_right": "arith.shrui",
    "signed_shift": "arith.shrsi",
    "equal": "arith.cmpi eq,",
    "not_equal": "arith.cmpi ne,",
    "less": "arith.cmpi {}lt,",
    "less_equal": "arith.cmpi {}le,",
}


def element_of(dtype: DType) -> str:
    """MLIR's integers have no sign, and only bits are ever moved as bf16."""
    return {DType.bf16: "i16", DType.u8: "i8"}.get(dtype, dtype.name)


def stored_element_of(dtype: DType) -> str:
    return "i8" if dtype is DType.i1 else element_of(dtype)


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"vector<{lanes}x{element}>"


def type_of(register: Register) -> str:
    return vector_of(element_of(register.dtype), register.lanes)


def literal(array: Array, register: Register) -> str:
    if register.dtype is DType.i1:
        return "true" if array else "false"
    if register.lanes > 1:
        return f"dense<{array.tolist()}> : {type_of(register)}"
    if register.dtype.is_float:
        return f"{int(array.view(f'u{array.itemsize}')):#x} : {type_of(register)}"
    return f"{int(array.view(f'i{array.itemsize}'))} : {type_of(register)}"


def _sign(dtype: DType) -> str:
    return "u" if dtype in (DType.u8, DType.i1) else "s"


def _conversion(old: DType, new: DType) -> str:
    if old.is_float != new.is_float:
        return f"fpto{_sign(new)}i" if old.is_float else f"{_sign(old)}itofp"
    if new.bits < old.bits:
        return "truncf" if old.is_float else "trunci"
    return "extf" if old.is_float else f"ext{_sign(old)}i"


def on_registers(op: Op, operands: str, result: Register) -> str:
    first = op.operands[0]
    assert isinstance(first, Register)
    old, new = type_of(first), type_of(result)
    match op.name:
        case "broadcast":
            return f"vector.broadcast {operands} : {old} to {new}"
        case "extract" if result.lanes == 1:
            return f"vector.extract {operands}[{op.attribute}] : {new} from {old}"
        case "extract":
            lanes = list(range(op.attribute, op.attribute + result.lanes))
            return f"vector.shuffle {operands}, {operands} {lanes} : {old}, {old}"
        case "select":
            return f"arith.select {operands} : {old}, {new}"
        case "fma":
            return f"{'math' if result.lanes == 1 else 'vector'}.fma {operands} : {new}"
        case "bitcast":
            return f"arith.bitcast {operands} : {old} to {new}"
        case "convert":
            return f"arith.{_conversion(first.dtype, result.dtype)} {operands} : {old} to {new}"
    table = _ON_FLOATS if first.dtype.is_float else _ON_INTEGERS
    if op.name not in table:
        raise IRError(f"a kernel cannot compute {op.name} of {first.dtype}")
    return f"{table[op.name].format(_sign(first.dtype))} {operands} : {old}"
