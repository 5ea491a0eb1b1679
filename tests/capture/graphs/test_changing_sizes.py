"""Sizes that change become inputs, and one program then serves them all."""

import random
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pyxc
from pyxc.capture.execution import graph_cache, speculation
from pyxc.capture.graphs import generalization
from pyxc.compiler import program
from pyxc.lower import pipeline
from tests.helpers import CPU, assert_matches_cpu, assert_same, count, randint, randn
from tools.models import GPT, classification_loss

# Each takes two matrices and a Python integer, which is now and then also one of their sizes.
STEPS = [
    lambda x, y, n: x.tanh() * n,
    lambda x, y, n: x @ y.new_ones(x.shape[1], y.shape[0]) @ y,
    lambda x, y, n: x.T,
    lambda x, y, n: x[:n],
    lambda x, y, n: x[n // 2 :, 1:],
    lambda x, y, n: x[:, ::2],
    lambda x, y, n: x[-1:] + x,
    lambda x, y, n: x.reshape(1, -1),
    lambda x, y, n: x.reshape(x.shape[::-1]),
    lambda x, y, n: torch.cat([x, y.sum(0, keepdim=True).sum(1, keepdim=True).expand_as(x)]),
    lambda x, y, n: torch.cat([x.flatten(), y.flatten()])[None],
    lambda x, y, n: x.softmax(1) + x.sum(0) / (len(x) + 1),
    lambda x, y, n: x.cumsum(1).flip(0),
    lambda x, y, n: x + torch.arange(n, n + x.shape[1], device=x.device),
    lambda x, y, n: x.repeat(n % 3, 2),
    lambda x, y, n: x.roll(n, 1),
    lambda x, y, n: x.triu(n - 3),
    lambda x, y, n: F.pad(x, (1, max(n - 3, -x.shape[1]))),
    lambda x, y, n: x.topk(min(n, x.shape[1])).values,
    lambda x, y, n: x.clone().T[: n // 2].mul_(2),
    lambda x, y, n: x.slice_scatter(x[:, 1:n] * 3, 1, 1, n),
    lambda x, y, n: x[:, None].expand(-1, n, -1).flatten(0, 1),
    lambda x, y, n: x.diagonal()[None] + y.shape[0],
    lambda x, y, n: x.unfold(1, min(2, x.shape[1]), 2).sum(2),
    lambda x, y, n: x.clamp(-1, 1) ** (n % 4),
    lambda x, y, n: F.avg_pool2d(F.pad(x, (0, 2, 0, 2))[None], 2, ceil_mode=True)[0],
    lambda x, y, n: F.max_pool2d(F.pad(x, (0, 2, 0, 2))[None], 3, 2, 1)[0],
    lambda x, y, n: F.interpolate(F.pad(x, (0, 1, 0, 1))[None, None], (n + 1, 5), mode="bilinear")[
        0, 0
    ],
]


def shapes_for(rng, count):
    """The numbers start equal or in step, and then part. A few are 0 or 1."""
    for turn in range(count):
        base = rng.randint(2, 7)
        numbers = [base, base, base + 1, 2 * base, base]
        if turn >= 3:
            numbers = [rng.choice([each, rng.randint(2, 9), rng.randint(0, 9)]) for each in numbers]
        yield numbers


def check_random_program(seed, device, length, count):
    rng = random.Random(seed)
    steps = rng.choices(STEPS, k=length)

    def run(place, a, b, c, d, n):
        x, y = randn(a, b, seed=seed).to(place), randn(c, d, seed=seed + 1).to(place)
        for step in steps:
            x = step(x, y, n)
        return x.cpu()

    for numbers in shapes_for(rng, count):
        assert_same(run(device, *numbers), run(CPU, *numbers), f"{seed} at {numbers}")


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_programs_over_random_sizes(first, dev):
    graph_cache.forget_all()
    for seed in range(first, first + 30):
        check_random_program(seed, dev, length=3, count=12)
    assert pyxc.metrics.report().count("evaluated for any size") >= 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1004))
def test_random_programs_over_random_sizes_when_compiled(seed, compiled):
    check_random_program(seed, compiled, length=4, count=6)
    assert "compiled for any size" in pyxc.metrics.report()


def trained(model, batches, device):
    model = model.to(device)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for inputs, targets in batches:
        loss = classification_loss(model(inputs.to(device)), targets.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach().cpu())
    return losses


def programs_made(capsys):
    return capsys.readouterr().err.count("pyxc compiles")


@pytest.fixture
def explained(monkeypatch):
    graph_cache.forget_all()
    monkeypatch.setenv("PYXC_EXPLAIN", "1")


@pytest.mark.parametrize("mode", ["dev", pytest.param("compiled", marks=pytest.mark.slow)])
def test_a_transformer_trains_on_any_batch_size_and_length(mode, request, explained, capsys):
    rng = random.Random(0)
    shapes = [(rng.randint(2, 6), rng.randint(2, 20)) for _ in range(12)]
    batches = [(randint(11, *each), randint(11, *each, seed=1)) for each in shapes]

    def run(device):
        torch.manual_seed(0)
        return trained(GPT(11, 32, width=16, heads=2, layers=1), batches, device)

    assert_matches_cpu(run, request.getfixturevalue(mode))
    assert programs_made(capsys) == 2


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(1, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, 2), nn.GroupNorm(2, 4)
        )
        self.pools = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.AvgPool2d(3, 1, 1))
        self.up = nn.ConvTranspose2d(4, 1, 2, 2)

    def forward(self, x):
        y = self.up(self.pools(self.down(x)))
        y = F.interpolate(y, x.shape[2:], mode="bilinear") + F.interpolate(x[..., 1:], x.shape[2:])
        return F.adaptive_avg_pool2d(y, (3, 2)).flatten(1) + F.adaptive_max_pool2d(y, 1).flatten(1)


@pytest.mark.parametrize("mode", ["dev", pytest.param("compiled", marks=pytest.mark.slow)])
def test_a_cnn_trains_on_any_image_size(mode, request, explained, capsys):
    shapes = [(2, 21, 30), (3, 36, 23), (2, 27, 27), (4, 40, 33), (2, 22, 45), (3, 31, 24)]
    batches = [(randn(b, 1, h, w), randint(6, b)) for b, h, w in shapes]

    def run(device):
        torch.manual_seed(0)
        return trained(Images(), batches, device)

    assert_matches_cpu(run, request.getfixturevalue(mode))
    assert programs_made(capsys) <= 3


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("factor", [1.1, 2, 0.5])
def test_resizing_and_its_gradient_take_any_size(mode, factor, dev, allow_fallback):
    def run(device):
        results = []
        for shape in [(12, 14), (17, 22), (25, 11), (5, 6), (31, 13)]:
            x = randn(2, 2, *shape).to(device).requires_grad_()
            y = F.interpolate(x, scale_factor=factor, mode=mode)
            y.backward(randn(*y.shape).to(device))
            results.append([y.detach().cpu(), x.grad.cpu()])
        return results

    assert_matches_cpu(run, dev)


def test_a_growing_cache_needs_one_program(compiled):
    def run(device):
        keys, results = randn(2, 3, 8).to(device), []
        for token in range(12):
            query = randn(2, 1, 8, seed=token).to(device)
            keys = torch.cat([keys, query], 1)
            results.append(((query @ keys.mT).softmax(-1) @ keys).cpu())
        return results

    assert_matches_cpu(run, compiled)
    assert count("compiles") == 2


@pytest.mark.parametrize("turns_at", [None, 9])
def test_a_decoding_loop_starts_its_next_program_early(turns_at, compiled, monkeypatch):
    monkeypatch.setattr(program, "_MAX_COST_FOR_ONE_THREAD", 0)
    used, counted = [], speculation.counted
    monkeypatch.setattr(speculation, "counted", lambda run: used.append(1) or counted(run))

    def decode(device):
        table, keys, tokens = randn(14, 80).to(device), randn(2, 80).to(device), []
        for at in range(14):
            # The guess is wrong where the loop breaks its pattern, and after its last turn.
            query = (keys[-1] + table[0 if at == turns_at else at]).tanh()
            keys = torch.cat([keys, ((keys @ query / (at + 1.0)).softmax(0) @ keys)[None]])
            tokens.append(keys[-1].argmax().item())
        return tokens, keys

    assert_matches_cpu(decode, compiled)
    assert len(used) >= 4
    assert count("executions") == 14


def test_a_guess_never_reads_past_a_table(compiled, monkeypatch):
    monkeypatch.setattr(program, "_MAX_COST_FOR_ONE_THREAD", 0)
    started, uncounted = [], speculation._uncounted
    monkeypatch.setattr(
        speculation, "_uncounted", lambda run, x: started.append(x[-1].shape) or uncounted(run, x)
    )
    table = randn(40, 80).to(compiled)
    for length in range(4, 40, 5):
        assert_same(table[:length].sum(0).cpu(), randn(40, 80)[:length].sum(0))
    pyxc.sync(wait=True)
    assert max(started) == (39,)


def test_a_captured_graph_takes_any_size(dev, explained, capsys):
    torch.compiler.reset()
    layer = nn.Linear(4, 3)

    def function(x, weight):
        return (x.flatten(0, 1) @ weight.T).tanh()[1:].mean(0)

    fast = torch.compile(function, backend="pyxc", dynamic=True)
    for seed in range(14):
        x = randn(2 + seed % 3, 5 + seed, 4, seed=seed)
        results = []
        for run, device in [(fast, dev), (function, CPU)]:
            weight = layer.weight.detach().to(device).requires_grad_()
            (result := run(x.to(device), weight)).sum().backward()
            results.append([result.detach().cpu(), weight.grad.cpu()])
        assert_same(*results)
    assert programs_made(capsys) <= 3


def test_the_explanation_names_the_sizes_or_the_obstacle(dev, explained, capsys):
    for size in (3, 4, 5):
        randn(2, size).to(dev).exp().cpu()
    _, second = capsys.readouterr().err.splitlines()
    assert second.endswith("now [2, 4]; these sizes are now inputs: n0 in axis 1 of input 0")
    for size in (3, 4):
        assert_same(randn(size, size).to(dev).inverse(), randn(size, size).inverse())
    assert re.search("cannot be inputs, since.*must be a fixed size", capsys.readouterr().err)


@pytest.mark.slow
def test_auto_compiles_one_program_for_all_sizes(auto):
    def run(device, sizes):
        return [(randn(size, 3).to(device) * size).sum(0).cpu() for size in sizes]

    run(auto, range(2, 6))
    pyxc.sync(wait=True)
    assert_same(run(auto, range(6, 12)), run(CPU, range(6, 12)))
    assert [count(name) for name in ("compiles", "replays", "executions")] == [1, 4, 6]


@pytest.mark.parametrize("execution", ["auto", "compiled"])
def test_a_stored_program_is_found_by_structure(execution, compiled, monkeypatch):
    def run(device, *sizes):
        return [randn(size, 3).to(device).sin().sum(0).cpu() for size in sizes]

    run(compiled, 2, 3)
    graph_cache.forget_all()
    pyxc.metrics.reset()
    monkeypatch.setenv("PYXC_EXECUTION", execution)
    monkeypatch.setattr(pipeline, "optimize", None)
    assert_same(run(compiled, 9), run(CPU, 9))
    assert [count(name) for name in ("compiles", "replays", "executions")] == [0, 0, 1]


def test_a_guess_that_raises_leaves_the_sizes_fixed(dev, explained, capsys, monkeypatch):
    monkeypatch.setattr(generalization, "_Solver", None)
    for size in range(2, 10):
        assert_same(randn(size).to(dev).sin().cpu(), randn(size).sin())
    explanations = capsys.readouterr().err
    assert explanations.count("pyxc compiles") == 8
    assert "cannot be inputs, since inferring symbolic sizes raised TypeError" in explanations


def test_an_interrupt_during_a_guess_reaches_the_user(dev, explained, monkeypatch):
    def handler(*_):
        raise TimeoutError

    randn(2).to(dev).sin().cpu()
    result = randn(3).to(dev).sin()
    with monkeypatch.context() as patch:
        patch.setattr(generalization, "guess", handler)
        with pytest.raises(TimeoutError):
            result.cpu()
    assert_same(result.cpu(), randn(3).sin())
