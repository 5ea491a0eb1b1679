"""What `torch.export` alone would lose or get wrong."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import pyxc
from pyxc.capture.fx.exporting import conversion
from tests.helpers import as_tensors, assert_same, randn

ONES = torch.ones(2)


class Stateful(nn.Module):
    def __init__(self, step, start=None):
        super().__init__()
        self.step = step
        self.register_buffer("total", torch.zeros(2) if start is None else start)

    def forward(self, x):
        return self.step(self, x)


def accumulate(model, x):
    before, model.total = model.total, model.total + x
    return before


def reached(how, model):
    hidden = [lambda x: model(x)]
    return {
        "root": model,
        "child": nn.Sequential(model),
        "method": model.forward,
        "indirectly": lambda x: hidden[0](x),
    }[how]


@pytest.mark.parametrize("how", ["root", "child", "method", "indirectly"])
def test_an_assigned_buffer_is_state(exported, how):
    model = Stateful(accumulate)
    start = model.total
    module = exported(reached(how, model), ONES)
    assert [module(ONES)[0] for _ in range(3)] == [0, 1, 2]
    assert model.total is start
    assert not start.any()


def test_state_that_keeps_an_argument_or_is_empty(exported):
    def remember(model, x):
        change, model.total = x - model.total, x
        model.nothing.add_(1)
        return change

    model = Stateful(remember)
    model.register_buffer("nothing", torch.zeros(0))
    module = exported(model, ONES)
    assert [module(ONES * n)[0] for n in (1, 5)] == [1, 4]


@pytest.mark.parametrize(
    ("message", "step"),
    [
        (
            r"total from torch.float32\[2\] to torch.float32\[4\]",
            lambda m, x: setattr(m, "total", x.repeat(2)),
        ),
        (
            r"total from torch.float32\[2\] to torch.int64",
            lambda m, x: setattr(m, "total", x.long()),
        ),
        (r"assigns to total\.data", lambda m, x: setattr(m.total, "data", m.total + x)),
    ],
)
def test_a_write_that_state_cannot_follow_is_refused(tmp_path, message, step):
    with pytest.raises(pyxc.PyxcError, match=message):
        pyxc.export(Stateful(step), (ONES,), tmp_path)


def test_an_example_may_be_a_weight_or_have_any_layout(exported):
    model = Stateful(lambda m, x: x - 2 * m.total, torch.ones(2))
    assert exported(model, model.total)(ONES * 5)[0] == 3
    given = np.zeros((2, 3), np.float32)
    exported(lambda x: x.reshape(-1).add_(1).sum(), randn(3, 2).T)(given)
    assert given.all()


def test_sizes_that_are_all_one(exported):
    with pytest.warns(UserWarning, match="where all of .* are 1"):
        module = exported(
            lambda x: x * 2 if x.numel() > 1 else x, randn(2, 3), dynamic_shapes=([Dim.AUTO] * 2,)
        )
    assert module(torch.ones(1, 2)).tolist() == [[2, 2]]
    with pytest.raises(ValueError, match="the export assumed 1 <"):
        module(torch.ones(1, 1))


def test_a_program_from_a_file_takes_a_batch_of_one(exported, tmp_path):
    model, sizes = nn.Linear(3, 2), ({0: Dim("batch", max=64)},)
    torch.export.save(
        torch.export.export(model, (randn(4, 3),), dynamic_shapes=sizes), tmp_path / "a.pt2"
    )
    module = exported(torch.export.load(tmp_path / "a.pt2"))
    negated = torch.complex(randn(1, 3), randn(1, 3)).conj().imag
    assert_same(as_tensors(module(negated)), model(negated))


def test_ops_that_only_decompositions_serve(exported):
    def function(x):
        y = x.clone()
        y[x > 0] = 2
        return torch.dist(x, y), torch.permute_copy(x, (1, 0)), torch.view_copy(x, (6,))

    assert_same(as_tensors(exported(function, randn(2, 3))(randn(2, 3))), function(randn(2, 3)))


def test_a_refused_layer_is_named(tmp_path):
    model = nn.Sequential(nn.Identity(), nn.FractionalMaxPool2d(1, (1, 3)))
    with pytest.raises(pyxc.PyxcError, match="at the layer 1: "):
        pyxc.export(model, (randn(2, 2, 7),), tmp_path, dynamic_shapes=({2: Dim.DYNAMIC},))


@pytest.mark.parametrize(
    ("function", "size", "error", "message"),
    [
        (lambda x: x.sin(), Dim.DYNAMIC, pyxc.PyxcError, "it needs fixed sizes"),
        (lambda x: x.sin(), Dim.STATIC, TypeError, "a bug in a lowering"),
        # The comparison specializes the size to a constant.
        (lambda x: x.sin() if len(x) == 3 else x, Dim.AUTO, TypeError, "a bug in a lowering"),
    ],
)
def test_a_type_error_is_blamed_only_on_symbolic_sizes(
    tmp_path, monkeypatch, function, size, error, message
):
    def lower_aten(graph):
        raise TypeError("a bug in a lowering")

    monkeypatch.setattr(conversion, "lower_aten", lower_aten)
    with pytest.raises(error, match=message):
        pyxc.export(function, (randn(3),), tmp_path, dynamic_shapes=({0: size},))
