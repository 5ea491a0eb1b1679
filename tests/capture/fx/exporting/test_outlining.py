"""A library's composite op is decomposed once for its equal calls, and means what it did."""

import pytest
import torch
from torch.export import Dim

from tests.capture.fx.exporting.evaluation import evaluated
from tests.helpers import assert_same, randn

_library = torch.library.Library("outlining", "DEF")
_calls = []


def composite(schema):
    def define(function):
        def counted(*args):
            _calls.append(function)
            return function(*args)

        _library.define(function.__name__ + schema)
        _library.impl(function.__name__, counted, "CompositeImplicitAutograd")
        return getattr(torch.ops.outlining, function.__name__)

    return define


@composite("(Tensor x, Tensor y, float by) -> (Tensor, Tensor)")
def mixed(x, y, by):
    total = x * by
    total += y
    return total.view(-1).cumsum(0).view(x.shape), x.amax(1)


@composite("(Tensor x) -> Tensor")
def first_row(x):
    return x[0]


@composite("(Tensor x) -> Tensor")
def plus_a_table(x):
    return x + torch.tensor([1.0, 2.0, 3.0])


def writes_to_a_view(x):
    first, second = x + 1, x + 2
    first_row(first).zero_()
    first_row(second).neg_()
    return first - second


def strides_over_a_result(x):
    results = (mixed(each, x, 2.0)[0] for each in (x + 1, x + 2))
    return torch.cat([each.as_strided((2, 2), (1, 2), 1) for each in results])


def constants(x):
    return plus_a_table(plus_a_table(x))


@pytest.mark.parametrize("model", [writes_to_a_view, strides_over_a_result, constants])
def test_results_agree_with_eager(model):
    x = randn(4, 3)
    assert_same(evaluated(model, (x,))[0]("forward", x), model(x))


def test_calls_that_differ_stay_apart_at_any_size():
    def model(x):
        calls = [(x, x, 2.0), (x, x + 1, 2.0), (x - 1, x, 2.0), (x - 2, x, 3.0), (x, x[:1], 2.0)]
        return torch.cat([each.flatten() for given in calls * 2 for each in mixed(*given)])

    run, _ = evaluated(model, (randn(4, 3),), ({0: Dim("n")},))
    assert_same(run("forward", x := randn(7, 3)), model(x))


def test_more_equal_calls_are_not_decomposed_more_often():
    def decompositions(count):
        def model(x, y):
            for _ in range(count):
                x, _ = mixed(x, y, 0.5)
            return x

        _calls.clear()
        evaluated(model, (randn(4, 3), randn(4, 3)))
        return len(_calls)

    # Only the first trace runs the op, to learn its results' types.
    assert decompositions(12) - decompositions(2) == 10
