"""Special functions through IREE, against the CPU in float64."""

import mpmath
import pytest
import torch
from torch import special

from tests.helpers import INF, NAN, count

SIZES = torch.cat(
    [
        torch.tensor([0, 0.5, 1, 2, 3, 5, 8, INF, NAN]),
        torch.logspace(-20, 1.9, 24),
        torch.linspace(0.01, 0.999, 15),
        torch.linspace(1.03, 9, 30),
    ]
)
LINE = torch.cat([SIZES, -SIZES])
# No large odd number: zeta of that at -1.5 is only what is left when two huge terms cancel.
FEW = torch.tensor([-INF, -3, -1.5, -1, 0, 1e-3, 0.3, 1, 1.5, 2, 7.3, 12, 20, INF, NAN])
GRID = [FEW[:, None], FEW]
SHAPES = torch.logspace(1, 9, 17)[:, None]
POLYNOMIALS = [name for name in dir(special) if "_polynomial_" in name]
KINDS = ["i0", "i0e", "i1", "i1e", "modified_bessel_i0", "modified_bessel_i1"]
KINDS += [f"{scaled}modified_bessel_k{n}" for scaled in ("", "scaled_") for n in (0, 1)]
WAVES = {
    "bessel_j0": lambda x: mpmath.besselj(0, x),
    "bessel_j1": lambda x: mpmath.besselj(1, x),
    "bessel_y0": lambda x: mpmath.bessely(0, x),
    "bessel_y1": lambda x: mpmath.bessely(1, x),
    "airy_ai": mpmath.airyai,
}

# Names, operands, and the relative error allowed in float64.
GROUPS = {
    "error functions": (["erfc", "erfcx", "log_ndtr", "erfinv", "ndtri"], [LINE], 1e-12),
    "gamma": (["gammaln", "digamma"], [LINE], 1e-11),
    "zeta": (["zeta"], GRID, 1e-11),
    "incomplete gamma": (["gammainc", "gammaincc"], GRID, 1e-10),
    # The CPU's own expansion is good to about nine digits here.
    "large shapes": (["gammainc"], [SHAPES, SHAPES + SHAPES.sqrt() * torch.arange(-3, 4)], 1e-7),
    "modified Bessel": ([*KINDS, "spherical_bessel_j0"], [LINE], 1e-13),
    "polynomials": (POLYNOMIALS, GRID, 1e-11),
}


def assert_close(got, want, error, name):
    limits = {"rtol": error, "atol": max(error / 100, 1e-14), "equal_nan": True}
    torch.testing.assert_close(got.cpu(), want, **limits, msg=lambda text: f"{name}: {text}")


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.slow
def test_float64_keeps_its_digits(group, compiled):
    names, operands, error = GROUPS[group]
    operands = [each.double() for each in operands]
    placed = [each.to(compiled) for each in operands]
    results = {name: getattr(special, name)(*placed) for name in names}
    for name, got in results.items():
        assert_close(got, getattr(special, name)(*operands), error, name)
    assert count("executions") == 1


def test_waves_in_float32(compiled):
    x = LINE[~(LINE.abs() > 10) | LINE.isinf()]
    results = {name: getattr(special, name)(x.to(compiled)) for name in WAVES}
    for name, got in results.items():
        assert_close(got, getattr(special, name)(x.double()).float(), 1e-4, name)


def test_waves_in_float64(dev):
    """The CPU has only about seven digits of these."""
    for name, exact in WAVES.items():
        x = (LINE if name == "airy_ai" else SIZES).double()
        x = x[x.isfinite() & (x != 0)]
        want = x.new_tensor([float(exact(each)) for each in x.tolist()])
        assert_close(getattr(special, name)(x.to(dev)), want, 1e-11, name)


def test_derivatives_of_gamma(compiled):
    def program(x):
        return [*(x.polygamma(n) for n in range(4)), (x.abs() + 1).mvlgamma(3)]

    x = LINE[(LINE.abs() > 1e-3) & (LINE.frac().abs() > 0.05)]
    for got, want in zip(program(x.to(compiled)), program(x), strict=True):
        assert_close(got, want, 1e-4, "polygamma")
