"""Winograd's convolution gives the direct one's results."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal

from pyxc.compiler import emission
from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.lower.legalize import winograd
from pyxc.lower.legalize.winograd import convolutions_by_winograd
from tests.helpers import randn
from tests.ir import agreement
from tests.ir.agreement import evaluated


def case(shape, low=(1, 1), high=(1, 1), outputs=70):
    """The inputs are small integers, so that every sum is exact."""
    settings = {"stride": (1, 1), "dilation": (1, 1), "low": low, "high": high, "groups": 1}
    types = [TensorType(DType.f32, each) for each in (shape, (outputs, shape[1], 3, 3))]
    graph = trace(lambda *x: prims.convolution(*x, **settings), *types)
    graph.parameters = frozenset({1})
    assert prims.convolution not in {each.op for each in convolutions_by_winograd(graph).nodes}
    random = np.random.default_rng(0)
    return graph, [random.integers(-9, 9, each.shape).astype("f") for each in types]


@pytest.mark.parametrize(
    "arguments",
    [
        ((1, 64, 8, 8),),
        ((2, 65, 7, 9), (0, 2), (0, 1)),
        ((3, 64, 1, 12),),
        ((16, 64, 3, 3), (0, 0), (0, 0)),
    ],
    ids=["even", "odd", "one row", "one pixel"],
)
def test_it_is_exact_on_integers(arguments):
    graph, inputs = case(*arguments)
    assert_equal(evaluated(convolutions_by_winograd(graph), inputs), evaluated(graph, inputs))


def test_a_nan_reaches_only_the_windows_that_hold_it():
    graph, inputs = case((2, 64, 7, 10))
    inputs[0][0, 5, 2, 3] = inputs[0][1, 0, 5, 8] = np.nan
    assert_equal(agreement.compiled(graph, inputs), evaluated(graph, inputs))


def test_its_rounding_error_is_small():
    graph, inputs = case((1, 128, 8, 8))
    random = np.random.default_rng(1)
    inputs = [random.standard_normal(each.shape, "f") for each in inputs]
    (got,), (wanted,) = (run(graph, inputs)[0] for run in (agreement.compiled, evaluated))
    assert np.abs(got - wanted).max() < 2e-6 * np.abs(wanted).max()


@pytest.mark.slow
def test_a_training_step_uses_it_for_the_result_and_the_images_gradient(compiled, monkeypatch):
    shapes, convolved = [], winograd._convolved
    monkeypatch.setattr(emission, "module_to_run", pipeline.module_to_run)
    monkeypatch.setattr(
        winograd, "_convolved", lambda x: shapes.append(x.result.shape) or convolved(x)
    )

    def step(device):
        given = [randn(*x).to(device).requires_grad_() for x in ((3, 64, 27, 26), (72, 64, 3, 3))]
        result = torch.conv2d(*given, padding=1)
        grads = torch.autograd.grad(result.sin().sum(), given)
        return [each.detach().cpu() for each in (result, *grads)]

    for got, wanted in zip(step(compiled), step("cpu"), strict=True):
        assert (got - wanted).abs().max() < 1e-4 * wanted.abs().max()
    assert shapes == [(3, 72, 27, 26), (3, 64, 27, 26)]
