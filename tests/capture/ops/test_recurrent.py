import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import pyxc
from tests.helpers import assert_matches_cpu, assert_same, count, randn

LAYERS = {
    "lstm": lambda: nn.LSTM(4, 5, 2, bidirectional=True),
    "gru": lambda: nn.GRU(4, 5, 2, bidirectional=True, batch_first=True),
    "tanh": lambda: nn.RNN(4, 5, bias=False),
    "relu": lambda: nn.RNN(4, 5, nonlinearity="relu"),
    "projected": lambda: nn.LSTM(4, 5, proj_size=3),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def made(name, device):
    torch.manual_seed(0)
    return LAYERS[name]().to(device)


def results_and_gradients(layer, x, lengths=None):
    given = x.requires_grad_()
    if lengths:
        given = rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
    output, final = layer(given)
    results = [output.data if lengths else output, *(final if type(final) is tuple else [final])]
    loss = sum((each * randn(*each.shape).to(x.device)).sum() for each in results)
    return *results, *torch.autograd.grad(loss, [x, *layer.parameters()])


def assert_layer_matches(name, lengths, device):
    def program(device):
        return results_and_gradients(made(name, device), randn(4, 4, 4).to(device), lengths)

    assert_matches_cpu(program, device)


@each_layer
@pytest.mark.parametrize("lengths", [None, [2, 4, 1, 4]], ids=["padded", "packed"])
def test_results_and_gradients_match(name, lengths, dev):
    assert_layer_matches(name, lengths, dev)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_they_match_when_compiled(name, compiled):
    assert_layer_matches(name, [2, 4, 1, 4], compiled)


@pytest.mark.parametrize("name", ["lstm", "gru", "relu"])
def test_they_match_when_replayed(name, auto):
    assert_layer_matches(name, [2, 4, 1, 4], auto)


@each_layer
def test_second_derivatives_match(name, dev):
    def program(device):
        layer, x = made(name, device), randn(3, 2, 4).to(device).requires_grad_()
        with torch.backends.mkldnn.flags(enabled=False):
            (slope,) = torch.autograd.grad(layer(x)[0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    assert_matches_cpu(program, dev)


def test_jit_keeps_each_layer_whole(dev, monkeypatch, tmp_path):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path))
    layer, twin = made("lstm", dev), made("lstm", "cpu")

    @pyxc.jit
    def step(x):
        loss = layer(x)[0].square().sum()
        return torch.autograd.grad(loss, list(layer.parameters()))

    for seed in range(4):
        x = randn(4, 4, 4, seed=seed)
        grads = step(x.to(dev))
        assert_same(grads, torch.autograd.grad(twin(x)[0].square().sum(), list(twin.parameters())))
    texts = [each.read_text() for each in tmp_path.glob("*/*.optimized.pxir")]
    assert max(each.count("= recurrence") for each in texts) == 8


def test_a_state_of_the_wrong_size_raises(dev):
    with pytest.raises(RuntimeError, match="Expected hidden size"):
        made("gru", dev)(randn(3, 2, 4).to(dev), randn(4, 2, 5).to(dev))


@pytest.mark.slow
def test_one_program_serves_every_length(compiled):
    layer, compiles = made("lstm", "cpu"), []
    ours = copy.deepcopy(layer).to(compiled)
    for steps in (5, 9, 13, 7, 200, 31):
        x = randn(steps, 3, 4)
        assert_same(results_and_gradients(ours, x.to(compiled)), results_and_gradients(layer, x))
        compiles.append(count("compiles"))
    assert compiles[2] == compiles[-1]
