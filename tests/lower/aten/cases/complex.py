"""Complex numbers and Fourier transforms."""

import torch
from torch import fft, linalg

from tests.helpers import INF, NAN, randn
from tests.lower.aten.cases import MASK, X, Y


def crandn(*shape, seed=0):
    return torch.complex(randn(*shape, seed=seed), randn(*shape, seed=seed + 100))


Z, W = crandn(3, 5), crandn(3, 5, seed=1)
SQUARES, TALL = crandn(2, 4, 4, seed=2), crandn(2, 5, 3, seed=3)
# Both sides of every branch cut, and sizes whose squares leave the range.
ON_CUTS = torch.complex(
    torch.tensor([-2.0, -2, 2, 2, 0, -0.0, 0, -0.0, 0.5, -0.5]),
    torch.tensor([0.0, -0.0, 0, -0.0, 2, 2, -2, -2, 0, -0.0]),
)
EXTREMES = torch.tensor([3e30 + 4e30j, -3e-30 + 4e-30j, 1e-3j, 1 + 1e-3j])


def each(names):
    return lambda z: [getattr(torch, name)(z) for name in names.split()]


def through_views(z):
    z.real.mul_(2)
    z.conj()[0].add_(1j)
    z.conj().imag[1].copy_(z.real[2])
    pairs = torch.view_as_real(z)
    return z, pairs * 2, torch.view_as_complex(pairs.flip(-1)) * 1j, z.conj().clone()


def gradient(z, w):
    leaves = z.requires_grad_(), w.requires_grad_()
    spectrum = fft.rfft(((z.tanh() * w).sigmoid() @ w.mH).real)
    return torch.autograd.grad(spectrum.abs().sum() + z.var(), leaves)


def spectra(a):
    values, vectors = linalg.eigh(a.mH @ a)
    left, singular, right = linalg.svd(a, full_matrices=False)
    rebuilt = (vectors * values[..., None, :]) @ vectors.mH, (left * singular[:, None]) @ right
    return values, singular, *rebuilt


FAMILIES = {
    "arithmetic": {
        "operators": (lambda z, w: (z + w, z - 2j * w, z / w, 1 / z, -z, z == w, z**2, z**w), Z, W),
        "promotion": (
            lambda z, x: (z * x.double(), x * 1j, x.long() + 1j, x == 1j, z.bool()),
            Z,
            X,
        ),
        "a scalar's precision": (lambda z, x: z.cdouble() * x * 0.1, Z, X),
        "parts": (lambda x, y: (torch.complex(x, y), torch.polar(x, y)), X, Y),
        "range": (lambda z: (z.abs() / z.imag, z / z.conj(), z.sgn(), z.log()), EXTREMES),
        "not finite": (each("isnan isinf nan_to_num abs"), torch.tensor([complex(INF, NAN), 1j])),
        "views": (through_views, Z),
        "indexing": (
            lambda z, m: (z.where(m, 1j), z.flip(0).tril(), z[[0, 0]], z.roll(1)),
            Z,
            MASK,
        ),
        "reductions": (lambda z: (z.sum(0), z.prod(1), z.std(), z.norm(), z.cumprod(1)), Z),
        "products": (lambda z, w: (z @ w.mH, z[0].vdot(w[0]), z[0].dot(w[0].conj())), Z, W),
        "negated": (lambda z, x: torch.nn.functional.linear(z.conj().imag, x), Z, X),
        "convolution": (torch.conv1d, SQUARES, SQUARES[..., :2]),
        "gradients": (gradient, Z, W),
    },
    "functions": {
        "exponential": (each("exp expm1 exp2 sin cos tan sinh cosh tanh sigmoid sinc"), Z),
        "cuts": (each("sqrt log log1p asin acos atan asinh acosh atanh angle"), ON_CUTS),
        "double": (each("exp log sqrt tanh asin"), Z.cdouble()),
    },
    "fourier": {
        **{f"length {n}": (fft.fft, crandn(2, n).cdouble()) for n in (1, 37, 96, 257, 37 * 41)},
        "real": (lambda x: (fft.rfft2(x), fft.ihfft(x, norm="ortho") * 1, fft.fft(x, 4, 0)), X),
        "to real": (lambda z: (fft.irfft2(z), fft.irfft(z, 7), fft.hfft(z, 1)), Z),
        "spectrogram": (
            lambda x, window: x.stft(16, window=window, return_complex=True),
            randn(64),
            torch.hann_window(16),
        ),
    },
    "linear algebra": {
        "solves": (lambda a: (linalg.solve(a, a.mT, left=False), *linalg.slogdet(a)), SQUARES),
        "cholesky": (lambda a: linalg.cholesky(a.mH @ a, upper=True), TALL),
        "qr": (linalg.qr, TALL),
        "spectra": (spectra, TALL),
    },
}
