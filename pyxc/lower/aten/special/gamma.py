"""The gamma function's logarithm, its derivatives, and its incomplete forms."""

import functools
import math
import operator

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.iteration import iterate
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.special.approximation import abs_sin_pi, in_double
from pyxc.lower.aten.special.error_functions import erfc

# The Bernoulli numbers of even index, which all the asymptotic series here are made of.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
# From here up, those series reach double precision. Recurrences lead there from below.
_LARGE = 10
_EPSILON = 2.0**-52


def log_gamma(x: Value) -> Value:
    """For an f64 that is not negative."""
    is_small = x < _LARGE
    skipped = functools.reduce(operator.mul, (x + k for k in range(_LARGE)))
    z = ops.where(is_small, x + _LARGE, x)
    series = floats.polynomial(1 / (z * z), [b / (n * (n - 1)) for n, b in _BERNOULLI.items()])
    stirling = (z - 0.5) * (prims.log(z) - 1) + (math.log(math.tau) - 1) / 2 + series / z
    result = ops.where(is_small, stirling - prims.log(skipped), stirling)
    return ops.where(ops.equal(x, 1) | ops.equal(x, 2), 0, result)


def _lgamma(x: Value) -> Value:
    direct = log_gamma(ops.where(x < 0, 1 - x, x))
    reflected = math.log(math.pi) - prims.log(abs_sin_pi(x)) - direct
    return ops.where((x < 0) & floats.is_whole(x), math.inf, ops.where(x < 0, reflected, direct))


lowering(aten.lgamma.default)(in_double(_lgamma))


@lowering(aten.mvlgamma.default)
def multivariate_lgamma(out: Out, x: Value, count: int) -> Value:
    shifted = ops.unsqueeze(cast(x, out.math), -1) - 0.5 * ops.iota([count], 0, out.math)
    total = ops.sum_(_lgamma(cast(shifted, DType.f64)), [-1])
    return cast(total + count * (count - 1) / 4 * math.log(math.pi), out.dtype)


@lowering(aten.digamma.default)
@in_double
def digamma(x: Value) -> Value:
    positive = ops.where(x < 0, 1 - x, x)
    skipped = functools.reduce(operator.add, (1 / (positive + k) for k in range(_LARGE)))
    z = positive + _LARGE
    series = floats.polynomial(1 / (z * z), [0, *(b / n for n, b in _BERNOULLI.items())])
    direct = prims.log(z) - 0.5 / z - series - skipped
    part = x - prims.round_(x)
    cotangent = floats.copy_sign(abs_sin_pi(0.5 - prims.abs_(part)) / abs_sin_pi(part), part)
    reflected = ops.where(floats.is_whole(x), math.nan, direct - math.pi * cotangent)
    return ops.where(ops.equal(x, 0), -1 / x, ops.where(x < 0, reflected, direct))


def _trigamma(x: Value) -> Value:
    # The CPU takes this sine in the result's precision, which makes the poles finite.
    sine = cast(prims.sin(math.pi * x), DType.f64)
    x = cast(x, DType.f64)
    positive = ops.where(x < 0.5, 1 - x, x)
    steps = (positive + k for k in range(_LARGE))
    z = positive + _LARGE
    series = floats.polynomial(1 / (z * z), [1, *_BERNOULLI.values()]) + 0.5 / z
    direct = functools.reduce(operator.add, (1 / (each * each) for each in steps), series / z)
    return ops.where(x < 0.5, math.pi**2 / (sine * sine) - direct, direct)


@lowering(aten.polygamma.default)
def polygamma(out: Out, order: int, x: Value) -> Value:
    if order == 0:
        return digamma(out, x)
    x = cast(x, out.math)
    if order == 1:
        return cast(_trigamma(x), out.dtype)
    if order > 34:
        raise Unsupported("the order's factorial overflows float32")
    total = _zeta(ops.scalar(order + 1, DType.f64), cast(x, DType.f64))
    return cast(cast(total, out.math) * -((-1.0) ** order * math.factorial(order)), out.dtype)


def _zeta(s: Value, q: Value) -> Value:
    """The sum of `(q + k)**-s`: term by term at first, and the rest by Euler and Maclaurin."""

    def power(base: Value, s: Value) -> Value:
        return ops.elementwise("pow", base, -s)

    def add_term(total: Value, base: Value, left: Value, s: Value) -> list[Value]:
        return [total + power(base, s), base + 1, left - 1, s]

    def has_terms_left(total: Value, base: Value, left: Value, s: Value) -> Value:
        return left > 0

    is_pole = (q <= 0) & floats.is_whole(q)
    count = ops.where(is_pole, 0, 2 * _LARGE - ops.minimum(q, 0))
    total, base, *_ = iterate(has_terms_left, add_term, ops.full(q.type, 0), q, count, s)
    term = power(base, s)
    rest, derivative = term * (base / (s - 1) + 0.5), term * s / base
    for n, bernoulli in _BERNOULLI.items():
        rest = rest + derivative * (bernoulli / math.factorial(n))
        derivative = derivative * ((s + (n - 1)) / base) * ((s + n) / base)
    # An infinite exponent leaves no rest, unless the first term vanishes too.
    result = ops.where(floats.is_infinite(s) & ops.not_equal(total, 0), total, total + rest)
    result = ops.where(
        is_pole, math.inf, ops.where((q < 0) & ~floats.is_whole(s), math.nan, result)
    )
    return ops.where(ops.equal(s, 1), math.inf, ops.where(s < 1, math.nan, result))


lowering(aten.special_zeta.default)(in_double(_zeta))


def _lower_series(a: Value, x: Value) -> Value:
    """The sum of `x**k / (a (a + 1) ... (a + k))`."""

    def is_growing(total: Value, term: Value, a: Value, x: Value) -> Value:
        return term > total * _EPSILON

    def add_term(total: Value, term: Value, a: Value, x: Value) -> list[Value]:
        term = term * x / (a + 1)
        return [total + term, term, a + 1, x]

    return iterate(is_growing, add_term, 1 / a, 1 / a, a, x)[0]


def _upper_fraction(a: Value, x: Value) -> Value:
    """Legendre's continued fraction, as the series of the differences between its convergents."""

    def is_changing(total: Value, change: Value, *rest: Value) -> Value:
        return prims.abs_(change) > prims.abs_(total) * _EPSILON

    def refine(
        total: Value, change: Value, ratio: Value, bottom: Value, k: Value, a: Value
    ) -> list[Value]:
        carried = k * (k - a) * ratio
        ratio = 1 / (bottom + 2 - carried)
        change = change * carried * ratio
        return [total + change, change, ratio, bottom + 2, k + 1, a]

    bottom = x + 1 - a
    first = 1 / bottom
    return iterate(is_changing, refine, first, first, first, bottom, ops.full(a.type, 1), a)[0]


def _tail_for_large_shape(a: Value, x: Value) -> Value:
    """The tail on the side of `x`, by the first term of Temme's uniform expansion."""
    excess = (x - a) / a
    is_near = prims.abs_(excess) < 0.01
    # `2 (excess - log1p(excess)) / excess**2` is `1 + excess * bend`.
    bend = floats.polynomial(excess, [-2 * (-1) ** n / (n + 3) for n in range(8)])
    bend = ops.where(is_near, bend, (2 * (1 - prims.log1p(excess) / excess) / excess - 1) / excess)
    stretch = prims.sqrt(1 + excess * bend)
    distance = prims.abs_(excess) * stretch * prims.sqrt(0.5 * a)
    skew = bend / (stretch * (1 + stretch)) * prims.exp(-distance * distance)
    tail = 0.5 * erfc(distance) + ops.where(x < a, -skew, skew) / prims.sqrt(math.tau * a)
    return ops.where(prims.abs_(excess) > 0.5, 0, tail)


def _incomplete_gamma(a: Value, x: Value, wants_upper: bool) -> Value:
    # The loops take about `sqrt(a)` steps. Elements that do not need one enter it as NaN.
    is_large = a > 1e5
    is_ordinary = (a > 0) & (x > 0) & (x < math.inf) & ~is_large
    is_upper = x >= ops.where(is_large, a, a + 1)
    series = _lower_series(ops.where(is_ordinary & ~is_upper, a, math.nan), x)
    fraction = _upper_fraction(ops.where(is_ordinary & is_upper, a, math.nan), x)
    tail = prims.exp(a * prims.log(x) - x - log_gamma(a)) * ops.where(is_upper, fraction, series)
    tail = ops.where(is_large, _tail_for_large_shape(a, x), tail)

    is_all_below = ops.equal(a, 0) | ops.equal(x, math.inf)
    is_all_above = ops.equal(x, 0) | ops.equal(a, math.inf)
    result = ops.where(is_upper if wants_upper else ~is_upper, tail, 1 - tail)
    result = ops.where(is_all_below, float(not wants_upper), result)
    result = ops.where(is_all_above, float(wants_upper), result)
    is_undefined = (a < 0) | (x < 0) | (ops.equal(a, 0) & ~(x > 0))
    is_undefined = is_undefined | (ops.equal(a, math.inf) & ops.equal(x, math.inf))
    return ops.where(is_undefined, math.nan, result)


lowering(aten.igamma.default)(in_double(functools.partial(_incomplete_gamma, wants_upper=False)))
lowering(aten.igammac.default)(in_double(functools.partial(_incomplete_gamma, wants_upper=True)))
