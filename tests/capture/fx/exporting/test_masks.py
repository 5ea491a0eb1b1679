"""What a mask selects, on its way to a result of fixed shape."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import pyxc
from pyxc.capture.fx.exporting import lower
from pyxc.ir.prims.control import CheckFailed
from tests.capture.fx.exporting.evaluation import evaluated
from tests.helpers import as_tensors, assert_same, randn

A, B, W = randn(4, 5), randn(4, 5, seed=1), randn(5, 5, seed=2)
# Some elements are selected, then others, all and none.
MASKINGS = [A, randn(4, 5, seed=3), A.abs(), -A.abs()]


def function_of(statements):
    """`m` is a mask of `a`, `rows` and `columns` are masks of its axes, and `y` is the result."""
    names = {"torch": torch, "F": F, "W": W}
    first = "y = a.clone(); m = a > 0; rows = m[:, 0]; columns = m[0]"
    exec(f"def function(a, b):\n    {first}\n    {statements}\n    return y", names)
    return names["function"]


@pytest.mark.parametrize(
    "statements",
    [
        "y[m] = b[m] * 2 + y[m]; y[~m] -= 1",
        "y[a > 0] = b[a > 0].log() + W[:4][a > 0]",
        "y[m] = b.flip(0)[m.flip(0)]",
        "y[rows] = F.layer_norm(F.linear(b[rows], W, W[0]), [5]).softmax(-1)",
        "y[rows] = W[0]; y[:, columns] = b[:, columns] / b[:, columns].sum(0)",
        "y[rows, 1] = b[rows][:, 2]; y[rows] += torch.cat(b[rows].split([2, 3], 1)[::-1], 1)",
        "y[rows] = F.embedding(torch.where(rows, 2, -100)[rows], W) + W[(a[rows, 0] > 1).long()]",
        "y[m] = (7 // m.int()[m]).float()",
        "part = b[m]; part[part < 0] = 3; y[m] = part / part.shape[0]",
        "i, j = torch.where(m); y[i, j] = b[i, j] + j",
        "y.index_put_((rows,), b[rows], accumulate=True); y.index_put_((m,), b[0, 0], True)",
        "y = y.masked_scatter(m, b.masked_select(m).sin())",
        "y = torch.stack([b[m].sum(), b[m].mean(), b[rows].mean(), b[rows].sum(0)[1]])",
        "y = y.view(2, 2, 5); y[m[:2, 0], :, 1:] = b.view(2, 2, 5)[m[:2, 0]].flip(1)[..., :4]",
    ],
)
def test_a_selection_that_ends_in_a_fixed_shape(statements):
    function = function_of(statements)
    call, _ = evaluated(function, (A, B))
    for a in MASKINGS:
        assert_same(call("forward", a, B), function(a, B))


@pytest.mark.parametrize(
    "statements",
    [
        "y = b[m]",
        "y[m] = b[m].cumsum(0)",
        "y[m] = b[m].flip(0)",
        "y[rows] = b[rows].softmax(0)",
        "y[rows] = b[rows] @ (b[rows].T @ b[rows])",
        "y[rows] = b[rows].T.reshape(-1, 5)",
        "y[m] = b[m] - b[m].var()",
    ],
)
def test_an_op_that_would_see_the_padding_is_refused(statements):
    with pytest.raises(
        pyxc.PyxcError, match=r"a size depends on data, .*\n +Give the result a fixed"
    ):
        lower(function_of(statements), (A, B))


@pytest.mark.parametrize("statements", ["y[m] = b[b > 0]", "y[m] = b.flatten()[:3]"])
def test_counts_that_differ_are_an_error(statements):
    function, three = function_of(statements), 2.5 - torch.arange(20.0).view(4, 5)
    call, _ = evaluated(function, (three, three))
    assert_same(call("forward", three.flip(1), three), function(three.flip(1), three))
    for a in (three + 1, three - 1):
        with pytest.raises(CheckFailed):
            call("forward", a, three)


def test_compiled_for_any_size(exported):
    function, rows = function_of("y[m] = b[m] * 2; y[rows] -= b[rows] @ W"), {0: Dim("rows")}
    module = exported(function, A, B, dynamic_shapes=(rows, rows))
    for a in [*MASKINGS, randn(1, 5), randn(37, 5)]:
        b = randn(*a.shape, seed=4)
        assert_same(as_tensors(module(a, b)), function(a, b))
