"""Attention and its gradient as chained matmuls, whose kernel stores no scores."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import threefry
from pyxc.ir.types import Shape


class Dropout(NamedTuple):
    """It keeps the weights that a dropout of the whole matrix would, and stores no mask."""

    chance: float
    seed: Value
    offset: Value

    def sides(self, shape: Shape) -> list[Value]:
        """What `factor` takes. Each varies along the rows or along the columns, if at all."""
        rows = ops.reshape(prims.iota(size=product(shape[:-1]), dtype=DType.i32), shape[:-1])
        firsts = rows * ops.convert(ops.scalar(shape[-1], DType.i64), DType.i32)
        stream = (ops.broadcast(x, shape, []) for x in threefry.stream(self.seed, self.offset))
        return [_along_rows(firsts, shape), ops.iota(shape, -1, DType.i32), *stream]

    def factor(self, first: Value, column: Value, low: Value, high: Value, offset: Value) -> Value:
        word, _ = threefry.threefry((low, high), (first + column, offset))
        is_kept = threefry.fraction(word, DType.f32.significand_bits) >= self.chance
        return ops.where(is_kept, ops.scalar(1 / (1 - self.chance), DType.f32), 0)


class Attention(NamedTuple):
    """The operands and the attributes of the `attention` primitive, and any dropout."""

    query: Value
    key: Value
    value: Value
    bias: Value | None = None
    scale: float = 1.0
    causal: bool = False
    dropout: Dropout | None = None

    @property
    def _shape(self) -> Shape:
        return (*self.query.shape[:-1], self.key.shape[-2])

    def _sides(self) -> list[Value]:
        bias = [] if self.bias is None else [self.bias]
        return bias + (self.dropout.sides(self._shape) if self.dropout else [])

    def _score(self, dot: Value, *sides: Value) -> list[Value]:
        """The score, and with dropout its weight's factor."""
        biases = self.bias is not None
        factors = [self.dropout.factor(*sides[biases:])] if self.dropout else []
        return [sum(sides[:biases], dot * self.scale), *factors]

    def forward(self, key_range: Sequence[Value] = ()) -> Sequence[Value]:
        """The result, and each row's log-sum-exp. `key_range` is that of `chained_matmul`."""
        sides, triangle = self._sides(), "lower" if self.causal else ""

        def score(dot: Value, *given: Value) -> list[Value]:
            return self._score(dot, *given[: len(sides)])

        operands = [self.query, self.key], [*sides, *key_range], [self.value]
        return _chained(*operands, score, triangle=triangle, softmax="safe", ranged=bool(key_range))

    def _lost_from(self, log_total: Value) -> list[Value]:
        """What rounding took from the log-sum-exp. A bias like `finfo.min` absorbs all of the sum.

        PyTorch's fused gradient ignores that, so it matters only with dropout, which is not fused.
        """
        if self.bias is None or self.dropout is None:
            return []

        def shifted(dot: Value, bias: Value, log_total: Value) -> Value:
            (score,) = self._replace(dropout=None)._score(dot, bias)
            return score - log_total

        sides = [self.bias, _along_rows(log_total, self._shape)]
        unread = [ops.narrow(self.value, self.value.rank - 1, 0, 1)]
        return [_chained([self.query, self.key], sides, unread, shifted, softmax="safe")[1]]

    def backward(self, grad: Value, result: Value, log_total: Value) -> list[Value]:
        """One pass owns the queries and one the keys, so no two tasks add to the same element."""
        query, key, value, *_ = self
        shifts = [log_total, *self._lost_from(log_total)]
        per_query = (ops.sum_(grad * result, [-1]), *shifts)
        sides = [*(_along_rows(each, self._shape) for each in per_query), *self._sides()]

        def weights(dot: Value, grad: Value, mean: Value, *sides: Value) -> list[Value]:
            score, *factors = self._score(dot, *sides[len(shifts) :])
            weight = kept = prims.exp(functools.reduce(prims.sub, sides[: len(shifts)], score))
            for factor in factors:
                grad, kept = grad * factor, kept * factor
            return [weight * (grad - mean) * self.scale, kept]

        lower, upper = ("lower", "upper") if self.causal else ("", "")
        turned = list(map(ops.swap_axes, sides))
        return [
            *_chained(
                [query, key, grad, value], sides, [key], lambda *x: weights(*x)[0], triangle=lower
            ),
            *_chained([key, query, value, grad], turned, [query, grad], weights, triangle=upper),
        ]


def _along_rows(per_row: Value, shape: Shape) -> Value:
    return ops.broadcast(per_row, shape, range(per_row.rank))


def _chained(
    factors: Sequence[Value],
    sides: Sequence[Value],
    values: Sequence[Value],
    body: Callable[..., Value | Sequence[Value]],
    **options: str | bool,
) -> Sequence[Value]:
    scalars = (each.type.with_shape(()) for each in (*factors[::2], *sides))
    counts = {"dots": len(factors) // 2, "values": len(values)}
    given = {name: each for name, each in options.items() if each}
    return prims.chained_matmul.apply(
        *factors, *sides, *values, **counts, **given, body=trace(body, *scalars)
    )
