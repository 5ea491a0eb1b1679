"""Sorts, scans, scatters, searches, and the rest of the reductions, factories and shape ops."""

import torch

from tests.helpers import INF, NAN, randint, randn
from tests.lower.aten.cases import EDGES, EMPTY, IMAGES, INTS, MASK, X, Y, grad

TIES = torch.tensor([[3.0, 1, 3, 0, 1], [NAN, 2, -NAN, 5, -INF], [0.0, -0.0, 0.0, INF, -0.0]])
SCALAR = torch.tensor(2.5)
ROWS = torch.tensor([2, 0, 2, 1])
PLACES = randint(5, 3, 4)
LONG = EDGES[randint(len(EDGES), 2, 777)]
HUGE = torch.tensor([2**62 + 1, -(2**63), 2**62, 2**63 - 1])
REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def stable(x, dim=-1):
    return *x.sort(stable=True, dim=dim), *x.sort(stable=True, dim=dim, descending=True)


def scatter_each_way(x, index, source, include_self):
    return [
        x.scatter_reduce(1, index, source, how, include_self=include_self) for how in REDUCTIONS
    ]


def segments(how):
    return grad(lambda x, n: torch.segment_reduce(x, how, lengths=n, initial=1.0), X.t(), ROWS)


def made(factory, *arguments, **options):
    return lambda x: factory(*arguments, **options, device=x.device), SCALAR


FAMILIES = {
    "sorting": {
        "stable": (stable, TIES),
        "the operand is unchanged": (lambda x: (x.sort(0).values, x), X),
        "long": (lambda x: (*stable(x), x), LONG),
        "long integers": (lambda n: stable(n.byte(), 0), randint(256, 300)),
        "other dtypes": (
            lambda n, m, h: (*stable(n.byte(), 0), *stable(m), *h.sort()),
            INTS,
            MASK,
            HUGE,
        ),
        "0-d and empty": (
            lambda s, e: (*s.sort(), *s.topk(1), *e.sort(), e.median()),
            SCALAR,
            EMPTY,
        ),
        "top": grad(lambda x: x.topk(2).values + x.kthvalue(2, keepdim=True).values, X),
        "NaN is the top": (lambda x: x.half().topk(3), EDGES),
        "medians": (lambda x: (*x.median(1), *x.nanmedian(0), x.median(), x.nanmedian()), TIES),
        "mode": (lambda n: (*n.mode(), *n.double().mode(0)), INTS),
    },
    "scans": {
        "products": (lambda x, n, e: (x.cumprod(0), n.cumprod(1), e.cumprod(0)), X, INTS, EMPTY),
        "an overflow on the way": (lambda x: x.cumprod(0), torch.tensor([1e30, 1e30, 1e-30])),
        "a long sum does not drift": (lambda x: x.expand(10**6).cumsum(0)[-1], torch.tensor([0.1])),
        "extremes": (lambda x, m: (*x.cummax(1), *x.cummin(0), *m.cummin(1)), TIES, MASK),
        "one element": (lambda s: (*s.cummax(0), s.cumprod(0), s.logcumsumexp(0)), SCALAR),
        "logarithms": grad(lambda x: x.logcumsumexp(1), X * 30),
        "logarithms at the edges": (lambda x: x.repeat_interleave(2).logcumsumexp(0), EDGES),
    },
    "scatters": {
        "index_add": grad(lambda x, i, s: x.index_add(1, i, s, alpha=2), X, ROWS, randn(3, 4)),
        "index_add of bools": (lambda m, i: m.index_add(0, i, ~m), MASK, randint(2, 3)),
        "index_copy": grad(lambda x, i, s: x.index_copy(1, i, s), X, ROWS[1:], randn(3, 3)),
        "index_fill": (lambda x, i: x.index_fill(1, -i, -INF), X, ROWS),
        "index_reduce": (lambda x, i: x.index_reduce(0, i, x, "mean"), X.half(), ROWS[:3]),
        "floats": (lambda x, i, s: scatter_each_way(x, i, s, True), X, PLACES, TIES),
        "integers": (lambda n, i: scatter_each_way(n, i, n, False), INTS, PLACES),
        "by a scalar": (lambda x, i: x.scatter(1, i, 2.0, reduce="multiply"), X, PLACES),
        "by a mask": grad(lambda x, m, s: x.masked_scatter(m, s), X, MASK[0], randn(4, 4)),
        "flat": grad(lambda x, i: x.put(i, x.take(-i), accumulate=True), X, PLACES),
    },
    "segments": {how: segments(how) for how in ("max", "mean", "prod")},
    "searching": {
        "edges": (lambda x: [torch.bucketize(x, x[:-1], right=r) for r in (False, True)], EDGES),
        "rows": (lambda x, y: torch.searchsorted(x, y, sorter=x.argsort(), out_int32=True), X, Y),
        "a scalar": (
            lambda n, e: (torch.searchsorted(n, 1.5), torch.bucketize(n, e)),
            ROWS.sort()[0],
            EMPTY[0],
        ),
        "among few": (lambda x, t: torch.isin(x, t, invert=True), EDGES, TIES),
        "among many": (lambda x: torch.isin(x[0] * 2, x[1]), LONG),
        "nonzero": (lambda x: [x.nonzero_static(size=n, fill_value=-7) for n in (2, 20)], TIES),
        "histc": (lambda x, n: (x.histc(4, -1, 3), n.float().histc(8)), EDGES, INTS),
        "histogram": (lambda n, w: n.float().histogram(6, weight=w, density=True), INTS, X.abs()),
        "histogramdd": (lambda x: torch.histogramdd(x.t(), [2, 3, 2]), X.double()),
        "one coordinate": (lambda x: torch.histogramdd(x.view(-1, 1), [3]), X),
    },
    "reductions": {
        "products": (lambda x, n, m: (x.prod(), n.prod(0), m.prod(1)), X, INTS, MASK),
        "products of little": (lambda s, e: (s.prod(0), e.prod(1)), SCALAR, EMPTY),
        "past NaN": (lambda x: (x.nansum(0), x.count_nonzero(1), *x.aminmax(dim=0)), TIES),
        "moments": (lambda x: (*torch.var_mean(x, 1), *torch.std_mean(x.half())), X),
        "logsumexp": (
            lambda x, e: (x.logsumexp(1), x[1, 4].logsumexp(0), e.logsumexp(1)),
            TIES,
            EMPTY,
        ),
        "norms": grad(lambda x, y: x.renorm(3, 1, 1.0) + x.dist(y, 1) + x.trace(), X, Y),
    },
    "factories": {
        "linspace": made(torch.linspace, -2, 7.5, 11),
        "integer linspace": made(torch.linspace, 4.9, -50, 64, dtype=torch.int64),
        "half linspace": made(torch.linspace, -41, 37, 59, dtype=torch.bfloat16),
        "tensor ends": (
            lambda s: [torch.linspace(s, 9, n, device=s.device) for n in (0, 1, 4)],
            SCALAR,
        ),
        "logspace": made(torch.logspace, -1, 2, 7, base=3),
        "integer arange": made(torch.arange, -1.5, 6, 2.5, dtype=torch.int32),
        "eye": made(torch.eye, 2, 3, dtype=torch.bool),
        "lower triangle": made(torch.tril_indices, 4, 3, -1),
        "upper triangle": made(torch.triu_indices, 2, 5, 1),
        "out": (lambda x: (torch.arange(15, out=x), torch.eye(2, out=x.int())), X),
        "window": made(torch.blackman_window, 9),
    },
    "shapes": {
        "roll": grad(lambda x: x.roll(7) + x.roll((-1, 5), (0, 1)), X),
        "blocks": (lambda x: (x.rot90(), x.diag_embed(1), torch.block_diag(x, x[0])), INTS),
        "narrow_copy": (lambda x: x.narrow_copy(1, -3, 2), X),
        "windows": grad(lambda x: x.unfold(2, 3, 2).unfold(1, 1, 2), IMAGES),
        "known repeats": (lambda x, n: x.repeat_interleave(n, 1, output_size=5), IMAGES, ROWS),
    },
}
