"""Matrix products, factorizations and solves. Each loop takes about half a second to compile."""

import torch
from torch import linalg

from tests.helpers import INF, NAN, randint, randn
from tests.lower.aten.cases import INTS, MASK, ROW, X, Y, grad

SQUARES, TALL, SIDES = randn(2, 4, 4, seed=3), randn(2, 5, 3, seed=4), randn(2, 4, 3, seed=5)
POSITIVE = SQUARES @ SQUARES.mT + torch.eye(4)
# Its elimination rounds nothing, so every LAPACK finds the zero pivots.
SINGULAR = torch.tensor([[[1.0, 2], [4, 8]], [[0, 0], [0, 1]], [[1, 2], [-1, 5]]])
WITH_NAN = torch.tensor([[[NAN, 1], [2, 3]], [[2, 1], [NAN, 3]]])
SCALES = torch.tensor([1e-200, 1e200], dtype=torch.float64)[:, None, None]


def eigh(a):
    """Only what does not depend on the vectors' signs."""
    values, vectors = linalg.eigh(a)
    return values, (vectors * values[..., None, :]) @ vectors.mT, vectors.mT @ vectors


def svd(a):
    left, values, right = linalg.svd(a)
    count = values.shape[-1]
    product = (left[..., :count] * values[..., None, :]) @ right[..., :count, :]
    return values, product, left.mT @ left, right @ right.mT


def scaled_qr(a, scales):
    q, r = linalg.qr(a * scales, "complete")
    return q, r / scales


def ldl(a, b):
    packed, pivots = linalg.ldl_factor(a)
    return packed, pivots, linalg.ldl_solve(packed, pivots, b)


FAMILIES = {
    "products": {
        "addbmm": grad(lambda *x: torch.addbmm(*x, beta=2, alpha=0.5), ROW, SIDES, TALL.mT),
        "addr": grad(lambda x, u, v: torch.addr(x, u, v, beta=0.5, alpha=3), X, Y[:, 0], ROW),
        "addr skips NaN": (lambda x, v: torch.addr(x, v, v, beta=0), torch.tensor(NAN), ROW),
        "addr of booleans": (torch.addr, MASK, MASK[:, 1], MASK[2]),
        "vdot": (torch.vdot, ROW.half(), X[0].half()),
        "cross": grad(lambda x, y: linalg.cross(x, y, dim=0), X, Y[:, :1]),
        "cross of integers": (linalg.cross, INTS.T, INTS.T.flip(0)),
        "int8": (torch._int_mm, (INTS * 30).char(), (randint(255, 5, 2) - 128).char()),
    },
    "elimination": {
        "triangular": (
            lambda a, b: linalg.solve_triangular(a, b, upper=True, left=False),
            POSITIVE[0] + torch.full((4, 4), NAN).tril(-1),
            SIDES.mT,
        ),
        "cholesky": (lambda a: linalg.cholesky(a, upper=True), POSITIVE),
        "not positive": (lambda a: linalg.cholesky_ex(a).info, SINGULAR),
        "singular": (linalg.lu_factor_ex, torch.cat([SINGULAR, WITH_NAN]).double()),
        "lu": (linalg.lu, TALL),
        "solve": grad(linalg.solve, POSITIVE, SIDES[0]),
        "determinants": (lambda a: (linalg.det(a), *linalg.slogdet(a)), SINGULAR),
        "ldl": (ldl, randn(8, 5, 5).double() * (1.1 - torch.eye(5)), randn(8, 5, 2).double()),
        "empty": (lambda a: (linalg.det(a), linalg.inv(a), *linalg.qr(a)), torch.zeros(2, 0, 0)),
    },
    "orthogonal": {
        "qr": (scaled_qr, TALL.double(), SCALES),
        "eigh": (eigh, torch.stack([SQUARES[0], torch.eye(4), torch.ones(4, 4)])),
        "svd": (svd, torch.stack([TALL[0].T, torch.zeros(3, 5), torch.ones(3, 5)])),
        "least squares": (lambda a, b: linalg.lstsq(a, b, driver="gels"), SIDES, SQUARES),
        "exponential": (linalg.matrix_exp, torch.stack([*SQUARES, torch.full((4, 4), INF)])),
    },
}
