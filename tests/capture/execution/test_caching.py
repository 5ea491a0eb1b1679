import gc
import weakref

import pytest
import torch
from torch import nn

import pyxc
from pyxc.capture.core.storage import storage_of
from pyxc.capture.execution import bindings
from pyxc.compiler import program
from tests.helpers import NAN, assert_matches_cpu, assert_same, count, randn


def test_a_changing_scalar_becomes_an_input(compiled):
    def steps(device):
        a, b, c = (randn(3, 4, seed=seed).to(device) for seed in range(3))
        return [torch.addcmul(a, b, c, value=v).cpu() for v in (0.5, 0.75, -3.0, 1.0, 0.0, NAN)]

    assert_matches_cpu(steps, compiled)
    assert (count("compiles"), count("cache_hits"), count("executions")) == (2, 4, 6)


def test_scalars_that_compare_equal_are_told_apart(dev):
    x, n = torch.ones(1, device=dev), torch.ones(1, dtype=torch.bool, device=dev)
    assert [(1 / (x * zero)).item() for zero in (0.0, -0.0, 0.0)] == [1e999, -1e999, 1e999]
    assert [(n + one).dtype for one in (True, 1, 1.0)] == [torch.bool, torch.int64, torch.float32]


def test_scalars_that_happen_to_be_equal_are_not_merged(dev):
    x = torch.ones(1).to(dev)
    assert [(x * a + b).item() for a, b in [(2, 2), (3, 3), (4, 5), (2, 7)]] == [4, 6, 9, 9]


def test_a_promoted_scalar_keeps_its_precision(each_mode):
    x, n = torch.zeros(1).double().to(each_mode), torch.zeros(1).long().to(each_mode)
    for step in range(3):
        wide, whole = x + (0.1 + step), n + (2**60 + step)
        assert (wide.item(), whole.item()) == (0.1 + step, 2**60 + step)


def test_a_promoted_float_beside_integers_follows_pytorch(dev):
    def steps(device):
        n = torch.tensor([2**24 + 1]).to(device)
        return [(n.clone().fill_(v).item(), (n > v).item()) for v in (1.0, 2.0**24, 2.0**24 + 1)]

    assert_matches_cpu(steps, dev)


def test_a_scalar_that_changes_the_meaning_stays_fixed(dev):
    x = torch.full([1, 1], 4.0).to(dev)
    assert [torch.addmm(x * NAN, x, x, beta=b).isnan().item() for b in (1, 2, 0)] == [1, 1, 0]


def test_a_program_with_more_outputs_is_a_hit(compiled):
    x = torch.ones(2).to(compiled)
    kept = x + 1
    assert (kept * 2).tolist() == ((x + 1) * 2).tolist() == [4, 4]
    assert count("compiles") == 1


def test_no_work_runs_twice(compiled):
    x = torch.ones(2).to(compiled)
    first, second = x + 1, x * 5
    assert (first.tolist(), second.tolist()) == ([2, 2], [5, 5])
    pyxc.sync()
    assert count("executions") == 1


def test_a_kept_result_keeps_nothing_else_alive(dev):
    weights = torch.ones(100).to(dev)
    buffer = weakref.ref(storage_of(weights).node.buffer)
    loss = weights.sum()
    del weights
    assert buffer() is not None
    pyxc.sync()
    assert buffer() is None
    assert loss.item() == 100


@pytest.fixture
def sources(monkeypatch):
    """Each module that goes to the compiler."""
    seen, compile_module = [], program.compile_module
    monkeypatch.setattr(
        program,
        "compile_module",
        lambda text, *rest: seen.append(text) or compile_module(text, *rest),
    )
    return seen


@torch.no_grad()
def test_weights_are_parameters_until_they_are_written(compiled, sources):
    x, layers = randn(2, 4), [nn.Linear(4, 3), nn.Linear(4, 3)]
    expected = [layer(x) for layer in layers]
    for layer, want in zip(layers * 2, expected * 2, strict=True):
        assert_same(layer.to(compiled)(x.to(compiled)), want)
    assert [text.count("mutable @parameter") for text in sources] == [2]

    old_bias = weakref.ref(storage_of(layers[0].bias).node.buffer)
    for shift in (1, 2):
        layers[0].bias.data += 1
        pyxc.sync()
        for _ in range(6):
            assert_same(layers[0](x.to(compiled)), expected[0] + shift)
    assert old_bias() is None
    # The update, and the layer with its weights as inputs.
    assert [text.count("mutable @parameter") for text in sources] == [2, 0, 0]


@pytest.fixture
def bound(monkeypatch):
    """A weak reference to each function that holds packed weights."""
    made, bind = [], program.Program.bind

    def bind_and_note(self, parameters=()):
        run = bind(self, parameters)
        made.extend([weakref.ref(run)] if parameters else [])
        return run

    monkeypatch.setattr(program.Program, "bind", bind_and_note)
    return made


@torch.no_grad()
def test_packed_weights_are_capped_and_a_write_drops_them(compiled, bound, monkeypatch):
    monkeypatch.setattr(bindings, "BUDGET_BYTES", 0)
    layer = nn.Linear(64, 32).to(compiled)
    for shape in [(8, 64), (2, 8, 64), (2, 2, 8, 64)]:
        layer(torch.ones(shape).to(compiled)).cpu()
    assert [each() is not None for each in bound] == [False, True, True]
    snapshot = layer.bias.clone()
    layer.bias.copy_(snapshot + 1)
    assert not any(each() for each in bound)


@torch.no_grad()
def test_weights_that_keep_changing_stop_being_packed(compiled, bound):
    layer, x = nn.Linear(4, 3).to(compiled), torch.ones(2, 4).to(compiled)
    for step in range(10):
        layer.bias.copy_(torch.full([3], step))
        for _ in range(3):
            layer(x).cpu()
    assert len(bound) == 2


def test_a_dropped_model_frees_its_bound_weights(compiled):
    layer = nn.Linear(4, 3).to(compiled)
    layer(torch.ones(1, 4).to(compiled)).cpu()
    weight = weakref.ref(storage_of(layer.weight).node.buffer)
    del layer
    gc.collect()
    assert weight() is None


def test_weights_are_not_bound_beside_their_gradients(compiled, sources):
    layer = nn.Linear(4, 3).to(compiled)
    for _ in range(3):
        layer(randn(2, 4).to(compiled)).square().sum().backward()
        pyxc.sync()
    assert sources
    assert not any("flow.parameter" in text for text in sources)


def test_a_foreach_call_is_one_node_unless_its_tensors_overlap(dev):
    def steps(device):
        x, y = randn(3).to(device), randn(3, seed=1).to(device)
        torch._foreach_div_([x, y], [2.0, 4.0])
        torch._foreach_add_([x, y], [y, x], alpha=2)
        torch._foreach_mul_([x, x[1:]], 3)
        return x, y, torch._foreach_norm([x, y]), torch._foreach_div([x, y], [0.0, -0.0])

    assert_matches_cpu(steps, dev)
    tensors = [randn(size).to(dev) for size in (2, 3, 4)]
    torch._foreach_addcmul_(tensors, *[torch._foreach_neg(tensors)] * 2, [0.5] * 3)
    assert len({storage_of(each).node.operands[0] for each in tensors}) == 1
    assert storage_of(tensors[0]).node.operands[0].scalars == (0.5,)
