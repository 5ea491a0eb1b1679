import pytest
import torch

import pyxc
from tests.helpers import assert_same, randn

FUNCTIONS = {
    "aten::linalg_cholesky_ex": torch.linalg.cholesky,
    "aten::_linalg_eigh": torch.linalg.eigvalsh,
    "aten::_linalg_slogdet": torch.logdet,
    "aten::linalg_solve_triangular": lambda a: torch.linalg.solve_triangular(
        a, a[:, :1], upper=True
    ),
}


def positive_definite(order):
    a = randn(order, order).double()
    return a @ a.T / order + torch.eye(order)


def fallbacks():
    return {name for name in pyxc.metrics.counters() if name.startswith("aten::")}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_only_a_large_matrix_goes_to_lapack(name, dev, allow_fallback):
    def with_gradient(a):
        result = FUNCTIONS[name](a.requires_grad_())
        return [result, *torch.autograd.grad(result.square().sum(), a)]

    for order in (4, 65):
        assert not fallbacks()
        a = positive_definite(order)
        assert_same(with_gradient(a.to(dev)), with_gradient(a))
    assert name in fallbacks()


def test_a_large_matrix_compiles_where_a_fallback_would_raise(dev, monkeypatch):
    a = positive_definite(65)
    assert_same(torch.linalg.cholesky(a.to(dev)), torch.linalg.cholesky(a))
    monkeypatch.setenv("PYXC_FALLBACK", "allow")
    jitted = pyxc.jit(torch.linalg.cholesky)
    for _ in range(3):
        assert_same(jitted(a.to(dev)), torch.linalg.cholesky(a))
    assert not fallbacks()
