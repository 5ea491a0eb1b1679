"""Sorts, scans, scatters, searches, and the rest of the reductions, factories and shape ops."""

import torch

from tests.helpers import INF, NAN, randint, randn
from tests.lower.cases import EDGES, EMPTY, INTS, MASK, X, grad

TIES = torch.tensor([[3.0, 1, 3, 0, 1], [NAN, 2, -NAN, 5, -INF], [0.0, -0.0, 0.0, INF, -0.0]])
SCALAR = torch.tensor(2.5)
ROWS = torch.tensor([2, 0, 2, 1])

FAMILIES = {
    "sorting": {
        "stable": (lambda x: (*x.sort(stable=True), *x.sort(stable=True, descending=True)), TIES),
        "other dtypes": (lambda n, m: (*n.byte().sort(0), *m.sort(1, True)), INTS, MASK),
        "0-d and empty": (lambda s, e: (*s.sort(), *s.topk(1), *e.sort()), SCALAR, EMPTY),
        "top": grad(lambda x: x.topk(2).values + x.kthvalue(2, keepdim=True).values, X),
        "NaN is the top": (lambda x: x.half().topk(3), EDGES),
    },
    "scatters": {
        "index_add": grad(lambda x, i, s: x.index_add(1, i, s, alpha=2), X, ROWS, randn(3, 4)),
        "index_add of bools": (lambda m, i: m.index_add(0, i, ~m), MASK, randint(2, 3)),
        "index_copy": grad(lambda x, i, s: x.index_copy(1, i, s), X, ROWS[1:], randn(3, 3)),
    },
    "reductions": {
        "products": (lambda x, n, m: (x.prod(), n.prod(0), m.prod(1)), X, INTS, MASK),
        "products of little": (lambda s, e: (s.prod(0), e.prod(1)), SCALAR, EMPTY),
    },
}
