"""What `torch.export` alone would lose or get wrong."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import pyxc
from pyxc.capture.fx.exporting import conversion
from pyxc.errors import Unsupported
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.text import parse, to_text
from pyxc.ir.types import TensorType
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


def test_a_refused_layer_is_named(tmp_path, monkeypatch):
    def lower_aten(graph):
        raise Unsupported("it has no lowering")

    monkeypatch.setattr(conversion, "lower_aten", lower_aten)
    model = nn.Sequential(nn.Identity(), nn.Tanh())
    with pytest.raises(pyxc.PyxcError, match="at the layer 1: "):
        pyxc.export(model, (ONES,), tmp_path)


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


def test_a_failed_trace_names_its_line_and_a_remedy_and_prints_nothing(tmp_path, capfd):
    def function(x):
        return x if x.sum() > 0 else -x

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(RuntimeError, match=rf"test_tracing.py:{line}\. .* Use `torch.cond`"):
        pyxc.export(function, (ONES,), tmp_path)
    assert capfd.readouterr() == ("", "")


def test_a_trace_that_the_export_only_tries_logs_no_traceback(exported, monkeypatch):
    records = []
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    monkeypatch.setattr(logger, "callHandlers", records.append)
    with pytest.warns(UserWarning, match="refuse inputs where n is 1"):
        exported(
            lambda x: x.narrow_copy(0, 0, 2),
            randn(4),
            dynamic_shapes=({0: Dim("n")},),
        )
    assert [each for each in records if each.exc_info] == []


def test_the_ir_has_names_and_lines_but_no_folders(tmp_path, one_build):
    def step(model, x):
        return model.layers[0](x + model.total.add_(1)).sin()

    model = Stateful(step)
    model.layers = nn.ModuleList([nn.Linear(2, 2)])
    pyxc.export(model, (ONES,), tmp_path)
    text = next(tmp_path.glob("*.pxir")).read_text()
    assert re.search(r"parameter %layers.0.weight: f32\[2, 2\],\n.*\n  %x: .*\n  %total: ", text)
    line = step.__code__.co_firstlineno + 1
    assert re.search(rf'= sin .* loc\("test_tracing.py":{line}\)', text)
    assert len(parse(text).inputs) == 4
    folder = str(Path(__file__).parent).encode()
    assert [each for each in tmp_path.iterdir() if folder in each.read_bytes()] == []


def test_names_that_the_grammar_lacks_stay_apart():
    graph = trace(lambda *inputs: inputs[0] + inputs[3], *[TensorType(DType.f32, ())] * 4)
    text = to_text(graph, names=["a['b']", "a.b", "0", "größe"])
    assert re.findall(r"%\S+(?=:)", text) == ["%a.b", "%a.b_", "%0_", "%gr.e"]
    assert to_text(parse(text)) == to_text(graph)
