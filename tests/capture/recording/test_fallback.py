import warnings

import pytest
import torch

import pyxc
from tests.helpers import assert_matches_cpu, count, randn


@torch.library.custom_op("pyxc_tests::triple", mutates_args=(), device_types="cpu")
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


@torch.library.custom_op("pyxc_tests::bump", mutates_args=["x"], device_types="cpu")
def bump(x: torch.Tensor) -> None:
    x += 1


def test_warn_says_so_once_and_counts_each_call(dev, monkeypatch):
    monkeypatch.delenv("PYXC_FALLBACK")
    x = randn(3, 3).to(dev)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.linalg.eigvals(x)
        torch.linalg.eigvals(x)
    (warning,) = caught
    name = str(warning.message).split()[2]
    assert name.startswith("aten::")
    assert count(name) == 2
    assert warning.filename == __file__


def test_error_refuses_and_changes_nothing(dev):
    x = torch.ones(2, device=dev)
    with pytest.raises(pyxc.PyxcError, match=r"pyxc_tests::bump.*PYXC_FALLBACK=error.*no lowering"):
        bump(x)
    assert x.tolist() == [1, 1]


@pytest.mark.usefixtures("allow_fallback")
def test_fallbacks_read_and_write_through_views(dev):
    def program(device):
        x = randn(4, 6).to(device) * 2
        before, out = x.clone(), torch.empty(0, device=device)
        bump(x[1:, ::2].t())
        torch.special.bessel_j0(x[0], out=out)
        return before, x, triple(x.t()), triple(x.t()).stride(), out, x[x > 0] + 1

    assert_matches_cpu(program, dev)
    assert count("pyxc_tests::triple") == 2


def test_a_mask_assigns_many_values(dev):
    def program(device):
        x = torch.arange(6.0, device=device)
        x[x > 3] = torch.tensor([-1.0, -2.0], device=device)
        return x

    assert_matches_cpu(program, dev)


def test_a_lowered_op_falls_back_for_a_dtype_that_the_ir_lacks(dev):
    x = torch.ones(2, dtype=torch.uint16).to(dev)
    with pytest.raises(pyxc.PyxcError, match="uint16"):
        x * x
