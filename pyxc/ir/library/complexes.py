"""Short formulas over complex numbers. Each takes real ones too, so one lowering can serve both."""

from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.graph import Operand, Value
from pyxc.ir.library import floats


def parts(z: Value) -> tuple[Value, Value]:
    return real(z), imag(z)


def real(z: Value) -> Value:
    if joined := z.made_by(prims.complex_):
        return joined.operands[0]
    return prims.real(z) if z.dtype.is_complex else z


def imag(z: Value) -> Value:
    if joined := z.made_by(prims.complex_):
        return joined.operands[1]
    return prims.imag(z) if z.dtype.is_complex else ops.full(z.type, 0)


def join(x: Operand, y: Operand) -> Value:
    return ops.elementwise("complex", x, y)


def each_part(function: Callable[[Value], Value], z: Value) -> Value:
    return join(*map(function, parts(z))) if z.dtype.is_complex else function(z)


def conjugate(z: Value) -> Value:
    return join(real(z), -imag(z)) if z.dtype.is_complex else z


def scaled(z: Value, factor: Operand) -> Value:
    """`z` times a real factor. A complex product would make NaN of an infinite part."""
    return each_part(lambda part: part * factor, z)


def divided(z: Value, divisor: Operand) -> Value:
    """`z` over a real divisor."""
    return each_part(lambda part: part / divisor, z)


def magnitude(z: Value) -> Value:
    return floats.hypot(*parts(z)) if z.dtype.is_complex else prims.abs_(z)


def squared_magnitude(z: Value) -> Value:
    if not z.dtype.is_complex:
        return z * z
    x, y = parts(z)
    return x * x + y * y


def direction(z: Value) -> Value:
    """`z / |z|`, or 0 at 0."""
    size = magnitude(z)
    return ops.where(ops.equal(size, 0), 0, divided(z, size))


def from_pairs(pairs: Value) -> Value:
    """The complex numbers whose parts lie side by side along the last axis, as in memory."""
    return join(*(ops.reshape(ops.narrow(pairs, -1, at, 1), pairs.shape[:-1]) for at in (0, 1)))


def as_pairs(z: Value) -> Value:
    return ops.concatenate([ops.unsqueeze(part, -1) for part in parts(z)], -1)
