"""Random draws and dropout."""

from pyxc.errors import Unsupported
from pyxc.ir import ops, threefry
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import RuntimeScalar, cast, pointwise, widen
from pyxc.lower.aten.registry import Out, aten, lowering

Counter = RuntimeScalar


def _unit(out: Out, dtype: DType, seed: Counter, offset: Counter) -> Value:
    return threefry.uniform(out.shape, dtype, seed.value, offset.value)


@lowering(aten.uniform.default, draws=True)
def uniform(out: Out, like: Value, low: float, high: float, **counter: Counter) -> Value:
    start, end = (widen(cast(bound, out.dtype)) for bound in (low, high))
    drawn = cast(widen(_unit(out, out.dtype, **counter)) * (end - start) + start, out.dtype)
    # Rounding can reach the upper bound, which is excluded.
    return ops.where(widen(drawn) < end, drawn, cast(start, out.dtype))


@lowering(aten.normal_functional.default, draws=True)
def normal(out: Out, like: Value, mean: float, std: float, seed: Counter, offset: Counter) -> Value:
    return cast(
        threefry.normal(out.shape, out.math, seed.value, offset.value) * std + mean, out.dtype
    )


@lowering(aten.bernoulli.p, draws=True)
def bernoulli(out: Out, like: Value, chance: float, **counter: Counter) -> Value:
    return cast(_unit(out, DType.f32, **counter) < chance, out.dtype)


@lowering(aten.bernoulli.Tensor, draws=True)
def bernoulli_each(out: Out, like: Value, chances: Value, **counter: Counter) -> Value:
    chances = cast(chances, DType.f32)
    valid = (chances >= 0) & (chances <= 1)
    check_all(valid, "RuntimeError", "bernoulli: a probability is not between 0 and 1")
    return cast(_unit(out, DType.f32, **counter) < chances, out.dtype)


@lowering(getattr(aten.random, "from"), draws=True)
def random_between(
    out: Out, like: Value, low: int, high: int | None, seed: Counter, offset: Counter
) -> Value:
    if high is None or high - low > 2**48 or out.dtype.is_float:
        raise Unsupported("random integers are compiled for integer dtypes and ranges up to 2**48")
    # 63 bits leave no measurable bias over such a range.
    bits = threefry.bits64(out.shape, seed.value, offset.value) >> 1
    return cast(bits - bits / (high - low) * (high - low) + low, out.dtype)


@lowering(aten.random.to, draws=True)
def random_below(out: Out, like: Value, high: int, **counter: Counter) -> Value:
    return random_between(out, like, 0, high, **counter)


@lowering(aten.native_dropout.default, draws=True)
def dropout(
    out: Out, x: Value, chance: float, train: bool | None, **counter: Counter
) -> list[Value]:
    if train is False or x.type.is_empty:
        return [x, ops.full(out.types[1], 1)]
    kept = _unit(out, DType.f32, **counter) >= chance
    scale = 0.0 if chance == 1 else 1 / (1 - chance)
    return [dropout_backward(out, x, kept, scale), kept]


@lowering(aten.native_dropout_backward.default)
@pointwise
def dropout_backward(grad: Value, kept: Value, scale: Value) -> Value:
    return grad * kept * scale
