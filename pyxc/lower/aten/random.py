"""Random sampling and dropout."""

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import threefry
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import Operand, RuntimeScalar, Scalar, cast, pointwise, widen
from pyxc.lower.aten.rectifiers import leaky_relu
from pyxc.lower.aten.registry import Out, aten, lowering

Counter = RuntimeScalar


def _unit(out: Out, dtype: DType, seed: Counter, offset: Counter) -> Value:
    return threefry.uniform(out.shape, dtype, seed.value, offset.value)


@lowering(aten.uniform.default, dynamic_scalars="from to", uses_rng=True)
def uniform(out: Out, like: Value, low: Scalar, high: Scalar, **counter: Counter) -> Value:
    start, end = (widen(cast(bound, out.dtype)) for bound in (low, high))
    drawn = cast(widen(_unit(out, out.dtype, **counter)) * (end - start) + start, out.dtype)
    # Rounding can reach the upper bound, which is excluded.
    return ops.where(widen(drawn) < end, drawn, cast(start, out.dtype))


def standard_normal(out: Out, seed: Counter, offset: Counter) -> Value:
    return threefry.normal(out.shape, out.math, seed.value, offset.value)


@lowering(
    aten.normal.Tensor_float,
    aten.normal.float_Tensor,
    aten.normal.Tensor_Tensor,
    dynamic_scalars="mean std",
    uses_rng=True,
)
def normal(out: Out, mean: Operand, std: Operand, **counter: Counter) -> Value:
    spread = cast(std, out.math)
    if isinstance(std, Value):
        check_all(spread >= 0, "RuntimeError", "normal expects all elements of std >= 0.0")
    return cast(standard_normal(out, **counter) * spread + cast(mean, out.math), out.dtype)


@lowering(aten.normal_functional.default, dynamic_scalars="mean std", uses_rng=True)
def normal_like(out: Out, like: Value, mean: Scalar, std: Scalar, **counter: Counter) -> Value:
    return normal(out, mean, std, **counter)


@lowering(aten.normal.float_float, dynamic_scalars="mean std", uses_rng=True)
def normal_of_size(
    out: Out, mean: Scalar, std: Scalar, *in_out: object, **counter: Counter
) -> Value:
    return normal(out, mean, std, **counter)


# The device builds these from `empty` and an in-place random op. They serve exported graphs.
@lowering(aten.rand.default, aten.rand_like.default, uses_rng=True)
def rand(out: Out, *how: object, **counter: Counter) -> Value:
    return _unit(out, out.dtype, **counter)


@lowering(aten.randn.default, aten.randn_like.default, uses_rng=True)
def randn(out: Out, *how: object, **counter: Counter) -> Value:
    return normal(out, 0.0, 1.0, **counter)


@lowering(aten.bernoulli.p, dynamic_scalars="p", uses_rng=True)
def bernoulli(out: Out, like: Value, chance: Scalar, **counter: Counter) -> Value:
    return cast(_unit(out, DType.f32, **counter) < cast(chance, DType.f32), out.dtype)


@lowering(aten.bernoulli.Tensor, uses_rng=True)
def bernoulli_each(out: Out, like: Value, chances: Value, **counter: Counter) -> Value:
    chances = cast(chances, DType.f32)
    valid = (chances >= 0) & (chances <= 1)
    check_all(valid, "RuntimeError", "bernoulli: a probability is not between 0 and 1")
    return cast(_unit(out, DType.f32, **counter) < chances, out.dtype)


@lowering(aten.bernoulli.default, uses_rng=True)
def bernoulli_of_itself(out: Out, chances: Value, **counter: Counter) -> Value:
    return bernoulli_each(out, chances, chances, **counter)


@lowering(getattr(aten.random, "from"), uses_rng=True)
def random_between(
    out: Out, like: Value, low: int, high: int | None, seed: Counter, offset: Counter
) -> Value:
    exact = 2**out.dtype.significand_bits if out.dtype.is_float else int(out.dtype.highest)
    high = exact + 1 if high is None else high
    if out.dtype.is_float and max(-low, high - 1) > exact:
        raise Unsupported(f"{out.dtype} cannot hold every integer in the range")
    bits = threefry.bits64(out.shape, seed.value, offset.value)
    return cast(_below(bits, high - low) + low, out.dtype)


def _below(bits: Value, count: int) -> Value:
    """The remainder of 64 unsigned bits."""
    if count & (count - 1) == 0:
        return bits if count == 2**64 else bits & (count - 1)
    if count > 2**63:
        raise Unsupported("the range holds more than 2**63 integers")
    doubled = (prims.rem(bits >> 1, ops.full(bits.type, count)) << 1) | (bits & 1)
    return ops.where(doubled - count < 0, doubled, doubled - count)


@lowering(aten.random.to, aten.random.default, uses_rng=True)
def random_below(out: Out, like: Value, high: int | None = None, **counter: Counter) -> Value:
    return random_between(out, like, 0, high, **counter)


@lowering(aten.rrelu_with_noise_functional.default, uses_rng=True)
def rrelu(
    out: Out, x: Value, noise: Value, low: float, high: float, training: bool, **counter: Counter
) -> list[Value]:
    if not training:
        return [leaky_relu(out, x, (low + high) / 2), noise]
    drawn = cast(_unit(out, out.math, **counter) * (high - low) + low, out.dtype)
    slopes = ops.where(widen(x) <= 0, drawn, 1)
    return [cast(widen(x) * widen(slopes), out.dtype), slopes]


@lowering(aten.native_dropout.default, dynamic_scalars="p", uses_rng=True)
def dropout(
    out: Out, x: Value, chance: Scalar, train: bool | None, **counter: Counter
) -> list[Value]:
    if train is False or x.type.is_empty:
        return [x, ops.full(out.types[1], 1)]
    kept = _unit(out, DType.f32, **counter) >= cast(chance, DType.f32)
    rest = 1 - cast(chance, out.math)
    return [dropout_backward(out, x, kept, ops.where(ops.equal(rest, 0), 0, 1 / rest)), kept]


@lowering(aten.native_dropout_backward.default, dynamic_scalars="scale")
@pointwise
def dropout_backward(grad: Value, kept: Value, scale: Value) -> Value:
    return grad * kept * scale
