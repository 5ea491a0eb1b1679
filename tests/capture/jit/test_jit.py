import copy
import operator
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pyxc
from tests.helpers import CPU, assert_same, count, randn
from tools.models import mlp

OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.01, nesterov=True),
    "adam": lambda p: torch.optim.Adam(p, 0.01, amsgrad=True),
    "adamw": lambda p: torch.optim.AdamW(p, 0.01),
    "one at a time": lambda p: torch.optim.AdamW(p, 0.01, foreach=False),
    "fused": lambda p: torch.optim.AdamW(p, 0.01, fused=True),
    "rmsprop": lambda p: torch.optim.RMSprop(p, 0.01),
    "adagrad": lambda p: torch.optim.Adagrad(p, 0.1, lr_decay=0.1),
    # It changes its formula at the sixth step.
    "radam": lambda p: torch.optim.RAdam(p, 0.01),
}


def jitted(function, device=None):
    """The function, and a count of its body's runs. On the CPU it stays as it is."""
    runs = iter(range(1000))

    def body(*args, **kwargs):
        next(runs)
        return function(*args, **kwargs)

    body.__wrapped__ = function
    return body if device == CPU else pyxc.jit(body), lambda: next(copy.copy(runs))


def training(device, make_optimizer, sizes, clears_first=True):
    torch.manual_seed(0)
    model = mlp(4, 8, 2).to(device)
    optimizer = make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)

    def step(x, y):
        if clears_first:
            optimizer.zero_grad()
        loss = F.mse_loss(model(x.to(device)), y.to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        if not clears_first:
            optimizer.zero_grad()
        return loss

    step, runs = jitted(step, device)
    losses = []
    for seed, size in enumerate(sizes):
        losses.append(step(randn(size, 4, seed=seed), randn(size, 2, seed=seed + 1)))
        schedule.step()
    grads = [each.grad for each in model.parameters()] if clears_first else []
    counts = [state["step"].item() for state in optimizer.state.values() if "step" in state]
    return [losses, list(model.parameters()), grads, counts], runs()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_training_step_follows_the_cpu_without_its_body(name, auto):
    got, runs = training(auto, OPTIMIZERS[name], [6] * 24)
    assert_same(got, training(CPU, OPTIMIZERS[name], [6] * 24)[0])
    assert runs <= 8


@pytest.mark.slow
def test_sizes_may_change_and_share_a_program(compiled):
    sizes = [3, 3, 3, 5, 7] * 6
    got, runs = training(compiled, OPTIMIZERS["adamw"], sizes, clears_first=False)
    assert_same(got, training(CPU, OPTIMIZERS["adamw"], sizes, clears_first=False)[0])
    assert runs <= 12
    assert count("compiles") <= 3


def test_random_numbers_are_those_of_the_plain_function(each_mode):
    def noisy(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    x, (fast, runs), results = torch.ones(8).to(each_mode), jitted(noisy), []
    for function in (noisy, fast):
        torch.manual_seed(3)
        results.append(
            [function(x).cpu() for _ in range(5)] + [torch.rand(2, device=x.device).cpu()]
        )
    assert_same(*results)
    assert runs() == 2


def test_closed_over_tensors_are_read_and_written(auto):
    def program(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).to(device)
        # A copy shares its buffers with the original until one is written.
        twin, total = copy.deepcopy(model), torch.zeros(3).to(device)

        @torch.no_grad()
        def step(x):
            total.add_(model(x).sum(0) + twin[0](x).sum(0))
            return total

        (step, runs), results = jitted(step, device), []
        for turn in range(20):
            model.train(turn % 4 < 2)
            results.append(step(randn(4, 3, seed=turn).to(device)).clone())
            if turn == 9:
                twin[0].bias.data.add_(1)
            if turn == 14:
                twin[0].weight.data = model[0].weight.data * 2
        return [results, list(model.buffers())], runs()

    got, runs = program(auto)
    assert_same(got, program(CPU)[0])
    assert runs <= 8


def test_gradients_accumulate_across_calls(auto):
    def program(device):
        # Its gradient is a transposed view.
        weight, seen = nn.Parameter(randn(2, 3).to(device)), []
        step, _ = jitted(lambda x: F.linear(x.to(device), weight).square().sum().backward(), device)
        for turn in range(12):
            step(randn(4, 3, seed=turn))
            seen.append(weight.grad.clone())
            weight.grad = None if turn % 3 == 2 else weight.grad
        return seen

    assert_same(program(auto), program(CPU))


def test_other_arguments_and_variables_select_the_capture(auto):
    scale, layer = 1.0, nn.LeakyReLU(0.1)
    function, runs = jitted(lambda x, *, power: {"y": layer(x) ** power * scale, "power": power})
    for scale, slope, power in [(1, 0.1, 2), (1, 0.1, 3), (2, 0.1, 3), (2, 0.5, 3), (1, 0.1, 2)]:
        layer.negative_slope = slope
        for seed in range(4):
            x = randn(5, seed=seed)
            result = function(x, power=power)
            assert_same([result["y"], result["power"]], [layer(x) ** power * scale, power])
    assert runs() == 8


def test_views_and_written_arguments(auto):
    data, bump = torch.arange(24.0).view(6, 4).to(auto), pyxc.jit(lambda row: row.mul_(2).sum())
    assert [bump(data[at]).item() for at in range(6)] == [12 + 32 * at for at in range(6)]
    assert_same(data, torch.arange(24.0).view(6, 4) * 2)
    with pytest.raises(pyxc.PyxcError, match="under another name"):
        pyxc.jit(lambda x, y: x.add_(1) + y)(data, data)
    with pytest.raises(pyxc.PyxcError, match="under another name"):
        pyxc.jit(lambda x, y: x.add_(1) + y)(*[torch.ones(2)] * 2)
    with pytest.raises(pyxc.PyxcError, match="changes a list"):
        pyxc.jit(lambda state: state.append(1))([data])


def test_state_that_the_code_reaches_by_name_is_guarded(auto):
    class Agent:
        shift = 1.0

        def __init__(self):
            self.target, self.norm = nn.Linear(2, 2).to(auto), nn.BatchNorm1d(2).eval().to(auto)
            self.settings = SimpleNamespace(weights={"loss": [2.0]}, rates=np.ones(2))

        def error(self, x):
            scale = self.settings.weights["loss"][0] * float(self.settings.rates[1])
            return self.norm(self.target(x)) * scale + Agent.shift

        @torch.no_grad()
        def __call__(self, x):
            return self.error(x)

    agent, x = Agent(), randn(3, 2).to(auto)
    function, kept = pyxc.jit(agent), [agent.target, agent.norm.running_mean.data]
    changes = [
        lambda: None,
        lambda: setattr(agent, "target", nn.Linear(2, 2).to(auto)),
        lambda: setattr(Agent, "shift", 2.0),
        lambda: operator.setitem(agent.settings.weights["loss"], 0, 3.0),
        lambda: operator.setitem(agent.settings.rates, 1, 0.5),
        lambda: setattr(agent.norm.running_mean, "data", kept[1] + 1),
    ]
    for change in changes:
        change()
        for _ in range(3):
            assert_same(function(x), agent(x).cpu())
    assert_same(copy.deepcopy(function)(x), agent(x).cpu())
    assert function.target is agent.target


def test_an_argument_that_keeps_changing_gives_one_warning(auto):
    function = pyxc.jit(lambda x, step: x + 1)
    with pytest.warns(UserWarning, match="keeps running.*an argument") as caught:
        _ = [function(torch.ones(1), step) for step in range(70)]
    assert len(caught) == 1


def test_a_failed_check_changes_nothing(auto):
    table = torch.zeros(3).to(auto)
    step = pyxc.jit(lambda at: table.add_(1)[at])
    assert [step(torch.tensor([0])).item() for _ in range(3)] == [1, 2, 3]
    with pytest.raises(IndexError):
        step(torch.tensor([5]))
    assert step(torch.tensor([1])).item() == 4


def line():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


KEPT, TICKS, ON_HOST = [], iter(range(2, 1000)), torch.tensor(2.0)
SCHEDULE = torch.optim.lr_scheduler.StepLR(torch.optim.SGD([torch.zeros(1)], 1), 1)
GENERATOR, GROUP = np.random.default_rng(0), SCHEDULE.optimizer.param_groups[0]
BAD_BODIES = [
    (lambda x: x * x.sum().item(), "value on the host", line()),
    (lambda x: x[x > 0], "value on the host", line()),
    (lambda x: x * ON_HOST, "CPU tensor from outside", line()),
    (lambda x: x + torch.rand(2).to(x.device), "random numbers on the host", line()),
    (lambda x: x * ON_HOST.tolist(), "CPU tensor from outside", line()),
    (lambda x: x * (GENERATOR.random() < 0.99), "changes GENERATOR", line()),
    (lambda x: GROUP.update(lr=GROUP["lr"] / 2), "changes GROUP.lr", line()),
    (lambda x: SimpleNamespace(y=x * 2), "a tuple, a list or a dict", line()),
    (lambda x: x * random.random(), "random numbers on the host", line()),
    (lambda x: x * next(TICKS), "computes other of aten.mul.Tensor in Python", line()),
    (lambda x: x.new_tensor([next(TICKS)]) + x, "Python values that change", line()),
    (lambda x: KEPT.append(x * 2), "keeps a tensor", line()),
    (lambda x: next(TICKS), "returns a value that changes", line()),
    (lambda x: SCHEDULE.step(), "steps a scheduler", line()),
]


@pytest.mark.parametrize(("body", "cause", "where"), BAD_BODIES)
def test_what_cannot_be_skipped_raises_and_names_its_line(body, cause, where, auto):
    function = pyxc.jit(body)
    with pytest.raises(pyxc.PyxcError, match=cause) as caught:
        _ = [function(torch.ones(2)) for _ in range(5)]
    assert where in str(caught.value)
    assert (torch.ones(1).to(auto) + 1).item() == 2


def test_no_gradient_is_silently_lost(auto):
    layer, x = nn.Linear(2, 1).to(auto), torch.ones(2).to(auto)
    function = pyxc.jit(layer)
    for _ in range(3):
        with pytest.raises(pyxc.PyxcError, match="call backward"):
            (function(x) + layer(x)).sum().backward()
    with pytest.raises(pyxc.PyxcError, match="detach"):
        function(layer.weight[0] * 2)


def test_the_check_finds_python_state_that_changes_late(auto, monkeypatch, recwarn):
    monkeypatch.setenv("PYXC_CHECK", "1")
    factors = iter([2, 2, 2, 2, 3])
    function = pyxc.jit(lambda x: x * next(factors))
    assert [function(torch.ones(1)).item() for _ in range(4)] == [2] * 4
    assert not recwarn
    with pytest.warns(UserWarning, match="wrong to skip.*now 3, not 2"):
        assert function(torch.ones(1)).item() == 3
