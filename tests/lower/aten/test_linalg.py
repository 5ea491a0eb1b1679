import pytest
import torch
from torch import linalg

import pyxc
from tests.helpers import CPU, INF, NAN, assert_matches_cpu, assert_same, count, moved, randn
from tests.lower.aten.cases import with_gradients
from tests.lower.aten.cases.linalg import (
    POSITIVE,
    SCALES,
    SIDES,
    SINGULAR,
    SQUARES,
    TALL,
    eigh,
    svd,
)

RANK_TWO = torch.arange(1.0, 10).view(3, 3)
WITH_NAN = POSITIVE.index_fill(1, torch.tensor([3]), NAN)

FAILURES = {
    "inv": (linalg.inv, SINGULAR),
    "inv of rank two": (linalg.inv, torch.tensor([[4.0, 2, 1], [2, 2, 2], [2, 0, -1]])),
    "inv_ex": (lambda a: linalg.inv_ex(a, check_errors=True), SINGULAR),
    "solve": (lambda a: linalg.solve(a, a), SINGULAR),
    "solve_ex": (lambda a: linalg.solve_ex(a, a, check_errors=True), SINGULAR),
    "lu_factor": (linalg.lu_factor, SINGULAR),
    "ldl_factor": (linalg.ldl_factor, SINGULAR),
    "lstsq": (lambda a: linalg.lstsq(a, a, driver="gels"), SINGULAR),
    "lu_solve": (lambda a: linalg.lu_solve(a, a[0].int() * 2, a), RANK_TWO),
    "lu_unpack": (lambda a: torch.lu_unpack(a, a[0].int() - 1), RANK_TWO),
    "cholesky": (linalg.cholesky, -POSITIVE),
    "cholesky of NaN": (linalg.cholesky, WITH_NAN),
    "cholesky_ex": (lambda a: linalg.cholesky_ex(a, check_errors=True), -POSITIVE),
    "cholesky_inverse": (torch.cholesky_inverse, SINGULAR),
    "eigh": (linalg.eigvalsh, WITH_NAN),
    "svd": (linalg.svdvals, WITH_NAN),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_bad_matrix_raises_what_the_cpu_raises(name, dev):
    function, matrices = FAILURES[name]
    with pytest.raises(RuntimeError) as on_cpu:
        function(matrices)
    function(matrices.to(dev))
    with pytest.raises(RuntimeError) as late:
        pyxc.sync(wait=True)
    assert late.type is on_cpu.type


def test_asking_for_checks_does_not_refuse_a_good_matrix(dev):
    def program(device):
        a = POSITIVE.to(device)
        functions = linalg.inv_ex, linalg.cholesky_ex, linalg.lu_factor_ex
        results = [function(a, check_errors=True) for function in functions]
        return results, linalg.solve_ex(a, a[0, 0], check_errors=True)

    assert_matches_cpu(program, dev)


def test_loops_leave_their_operands_alone_and_run_again(compiled):
    operands = moved([POSITIVE, SIDES], compiled)
    for _ in range(2):
        assert_same(linalg.solve(*operands), linalg.solve(POSITIVE, SIDES))
        assert_same(operands, [POSITIVE, SIDES])
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.solve(*moved([POSITIVE * 0, SIDES], compiled)).cpu()
    assert count("compiles") == 1


@pytest.mark.slow
def test_loops_over_parameters_and_constants(compiled):
    weight = torch.nn.Parameter(POSITIVE[0].to(compiled))
    with torch.no_grad():
        for b in SIDES:
            constant = linalg.det(torch.full((3, 3), 2.0, device=compiled))
            got = linalg.inv(weight) @ b.to(compiled) + constant
            assert_same(got, linalg.inv(POSITIVE[0]) @ b)


@pytest.mark.parametrize("function", [linalg.det, lambda a: linalg.slogdet(a).logabsdet])
@pytest.mark.parametrize("a", [SQUARES, SQUARES.mT], ids=["rows", "columns"])
def test_a_determinants_gradient_in_either_layout(function, a, dev, allow_fallback):
    assert_matches_cpu(lambda device: with_gradients(function)(moved(a, device)), dev)


def test_very_large_and_very_small_entries(dev):
    def program(device):
        a, tall, scales = moved([POSITIVE.double(), TALL.double(), SCALES], device)
        return (
            linalg.eigvalsh(a * scales) / scales[:, 0],
            linalg.svdvals(tall * scales) / scales[:, 0],
            linalg.pinv(tall * scales) * scales,
            linalg.inv(a * scales) * scales,
            linalg.cholesky(a * scales) / scales.sqrt(),
            linalg.slogdet(a * scales),
            linalg.svdvals(tall.float() * 1e30) / 1e30,
        )

    assert_matches_cpu(program, dev)


@pytest.mark.parametrize("rank", [1, 7, 24])
def test_spectra_of_every_rank(rank, dev):
    tall = randn(30, rank, dtype=torch.float64) @ randn(rank, 24, seed=1, dtype=torch.float64)
    tall[5:] *= torch.logspace(0, -12, 25)[:, None]
    assert_same(svd(tall.to(dev)), svd(tall))
    assert_same(eigh((tall @ tall.T).to(dev)), eigh(tall @ tall.T))


def test_an_infinite_matrix_spoils_only_its_own_results(dev):
    a = torch.stack([SQUARES[0], SQUARES[1].index_fill(0, torch.tensor([0]), INF)])
    values = linalg.svdvals(a.to(dev)).to(CPU)
    assert_same(values[0], linalg.svdvals(a[0]))
    assert values[1].isnan().all()


def test_the_exponential_of_half_matrices(dev):
    """The CPU's own result for them is nonsense."""
    a = SQUARES.half()
    assert_same(linalg.matrix_exp(a.to(dev)), linalg.matrix_exp(a.double()).half())


def test_addbmm_in_place_grows_its_operand(dev, allow_fallback):
    assert_matches_cpu(lambda d: torch.Tensor.addbmm_(*moved([randn(5), SIDES, TALL.mT], d)), dev)


def test_a_large_system_is_left_to_lapack(dev, allow_fallback):
    assert_matches_cpu(lambda device: linalg.inv(torch.eye(1025).to(device)), dev)
    assert count("aten::linalg_inv_ex") == 1


def test_a_large_spectrum_is_left_to_lapack(dev, allow_fallback):
    assert_matches_cpu(lambda device: linalg.eigvalsh(torch.eye(257).to(device)), dev)
    assert count("aten::_linalg_eigh") == 1


@pytest.mark.parametrize(
    ("driver", "rcond", "a"),
    [
        ("gelsy", None, SIDES),
        ("gelsy", None, SIDES.mT),
        ("gels", None, SIDES.mT),
        ("gelsd", None, RANK_TWO.double()),
        ("gelss", 0.5, SIDES.mT),
    ],
)
def test_least_squares(driver, rcond, a, dev):
    def program(device):
        return linalg.lstsq(*moved([a, randn(*a.shape[:-1]).to(a)], device), rcond, driver=driver)

    assert_matches_cpu(program, dev)


def test_ldl_reports_the_first_zero_pivot(dev):
    a = torch.tensor([[1.0, 2, 0], [2, 4, 0], [0, 0, 0]])
    assert_same(linalg.ldl_factor_ex(a.to(dev)), linalg.ldl_factor_ex(a))
