"""Samplers for distributions other than the uniform, the normal and Bernoulli's."""

import math
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import threefry
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.iteration import iterate
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.random import Counter, standard_normal
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.special.gamma import log_gamma

# From two uniform numbers and a parameter: a candidate, and whether it is accepted.
Proposal = Callable[[Value, Value, Value], tuple[Value, Value]]


def _open_unit(out: Out, seed: Counter, offset: Counter) -> Value:
    """Uniform f64 numbers that are neither 0 nor 1, so that a tail is long but finite."""
    return ops.maximum(threefry.uniform(out.shape, DType.f64, seed.value, offset.value), 2.0**-54)


@lowering(aten.exponential.default, uses_rng=True)
def exponential(out: Out, like: Value, rate: float, **counter: Counter) -> Value:
    return cast(-prims.log(_open_unit(out, **counter)) / rate, out.dtype)


@lowering(aten.geometric.default, uses_rng=True)
def geometric(out: Out, like: Value, chance: float, **counter: Counter) -> Value:
    failures = prims.floor(prims.log(_open_unit(out, **counter)) / math.log1p(-chance))
    return cast(failures + 1, out.dtype)


@lowering(aten.cauchy.default, uses_rng=True)
def cauchy(out: Out, like: Value, median: float, scale: float, **counter: Counter) -> Value:
    # Angles near 0 are finely spaced, so the cotangent has both tails in full.
    centred = _open_unit(out, **counter) - 0.5 + 2.0**-54
    angle = cast(math.pi * centred, out.math)
    return cast(median + scale * prims.cos(angle) / prims.sin(angle), out.dtype)


@lowering(aten.log_normal.default, uses_rng=True)
def log_normal(out: Out, like: Value, mean: float, std: float, **counter: Counter) -> Value:
    return cast(prims.exp(standard_normal(out, **counter) * std + mean), out.dtype)


def _open_fraction(word: Value) -> Value:
    return (cast(word, DType.f64) + 0.5) * 2.0**-32 + 0.5


def _first_accepted(propose: Proposal, parameter: Value, key: tuple[Value, Value]) -> Value:
    """Rejection sampling, with a generator for each element. A NaN parameter is not sampled."""

    def is_pending(drawn: Value, is_accepted: Value, *rest: Value) -> Value:
        return ~is_accepted

    def attempt(
        drawn: Value, is_accepted: Value, count: Value, parameter: Value, high: Value, low: Value
    ) -> list[Value]:
        u, v = map(_open_fraction, threefry.threefry((high, low), (count, count)))
        return [*propose(u, v, parameter), count + 1, parameter, high, low]

    first = ops.scalar(0, DType.i32)
    return iterate(is_pending, attempt, parameter, ops.is_nan(parameter), first, parameter, *key)[0]


def _propose_poisson(u: Value, v: Value, rate: Value) -> tuple[Value, Value]:
    """Hörmann's transformed rejection, for rates from 10 up."""
    width = 0.931 + 2.53 * prims.sqrt(rate)
    tail, margin = 0.02483 * width - 0.059, 0.5 - prims.abs_(u - 0.5)
    count = prims.floor((2 * tail / margin + width) * (u - 0.5) + rate + 0.43)
    height = v * (1.1239 + 1.1328 / (width - 3.4)) / (tail / (margin * margin) + width)
    log_chance = count * prims.log(rate) - rate - log_gamma(count + 1)
    is_surely_under = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (width - 2))
    is_surely_over = (count < 0) | ((margin < 0.013) & (v > margin))
    return count, is_surely_under | (~is_surely_over & (prims.log(height) <= log_chance))


def _invert_poisson(unit: Value, rate: Value) -> Value:
    """Inverse transform sampling: subtracts each count's probability from a uniform number."""

    def is_beyond(count: Value, chance: Value, left: Value, rate: Value) -> Value:
        return (left > chance) & (chance > 2.0**-60)

    def step(count: Value, chance: Value, left: Value, rate: Value) -> list[Value]:
        return [count + 1, chance * rate / (count + 1), left - chance, rate]

    return iterate(is_beyond, step, ops.scalar(0, DType.f64), prims.exp(-rate), unit, rate)[0]


@lowering(aten.poisson.default, uses_rng=True)
def poisson(out: Out, rate: Value, seed: Counter, offset: Counter) -> Value:
    rate = cast(rate, DType.f64)
    check_all(rate >= 0, "RuntimeError", "invalid Poisson rate, expected rate to be non-negative")
    is_high, key = rate >= 10, threefry.words(out.shape, seed.value, offset.value)
    high = _first_accepted(_propose_poisson, ops.where(is_high, rate, math.nan), key)
    low = _invert_poisson(_open_unit(out, seed, offset), ops.where(is_high, math.nan, rate))
    return cast(ops.where(is_high, high, low), out.dtype)


def _propose_gamma(u: Value, v: Value, shape: Value) -> tuple[Value, Value]:
    """Cheng's log-logistic envelope, for shapes from 1 up."""
    spread = prims.sqrt(2 * shape - 1)
    log_ratio = prims.log(u / (1 - u)) / spread
    excess = prims.expm1(log_ratio)
    bound = shape * (log_ratio - excess) + spread * log_ratio - math.log(4)
    return shape * prims.exp(log_ratio), prims.log(u * u * v) <= bound


def _draw_gamma(out: Out, shape: Value, seed: Counter, offset: Counter) -> Value:
    """A draw for `shape + 1`, times a uniform number to the power `1 / shape`."""
    shape, key = cast(shape, DType.f64), threefry.words(out.shape, seed.value, offset.value)
    is_ordinary = (shape >= 0) & (shape < 2.0**1000)
    raised = _first_accepted(_propose_gamma, ops.where(is_ordinary, shape + 1, math.nan), key)
    drawn = raised * prims.exp(prims.log(_open_fraction(key[0])) / prims.abs_(shape))
    return ops.where(is_ordinary, drawn, shape)


@lowering(aten._standard_gamma.default, uses_rng=True)
def standard_gamma(out: Out, shape: Value, **counter: Counter) -> Value:
    drawn = _draw_gamma(out, shape, **counter)
    return cast(ops.maximum(drawn, out.dtype.least_normal), out.dtype)


@lowering(aten._sample_dirichlet.default, uses_rng=True)
def dirichlet(out: Out, concentration: Value, **counter: Counter) -> Value:
    drawn = ops.maximum(_draw_gamma(out, concentration, **counter), DType.f64.least_normal)
    shares = drawn / ops.sum_(drawn, [-1] if drawn.rank else [], keep=True)
    below_one = 1 - 2.0**-out.dtype.significand_bits
    return cast(ops.minimum(ops.maximum(shares, out.dtype.least_normal), below_one), out.dtype)
