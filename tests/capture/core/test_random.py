import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import pyxc
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.evaluator import evaluate
from pyxc.ir.library import threefry
from pyxc.ir.types import TensorType
from tests.helpers import assert_same, count

N = 40_000


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([0, 0, 0, 0], [0x6B200159, 0x99BA4EFE]),
        ([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3], [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_threefry_gives_its_known_answers(words, expected):
    graph = trace(
        lambda a, b, c, d: threefry.threefry((a, b), (c, d)), *[TensorType(DType.i32, ())] * 4
    )
    results = evaluate(graph, [DType.i32.cast(word) for word in words])
    assert [int(each.view(np.uint32)) for each in results] == expected


def draws(device, seed):
    torch.manual_seed(seed)
    ones = torch.ones(64, device=device)
    return [torch.rand_like(ones), torch.randint(-5, 99, [64], device=device), F.dropout(ones, 0.5)]


def test_every_mode_draws_the_same_bits_and_seeds_need_no_compile(compiled, monkeypatch):
    first, again, other = ([x.tolist() for x in draws(compiled, seed)] for seed in (1, 1, 2**40))
    assert first == again
    assert all(a != b for a, b in zip(first, other, strict=True))
    assert count("compiles") == 1
    monkeypatch.setenv("PYXC_EXECUTION", "reference")
    assert [x.tolist() for x in draws(compiled, 1)] == first


def test_distributions(each_mode):
    torch.manual_seed(0)
    empty = torch.empty(N, device=each_mode)
    samples = {
        "uniform": (empty.clone().uniform_(2, 5), 3.5, 0.75**0.5),
        "normal": (empty.clone().normal_(1, 2), 1, 2),
        "double normal": (empty.double().normal_(), 0, 1),
        "half uniform": (empty.bfloat16().uniform_(), 0.498, 12**-0.5),
        "bernoulli": (empty.clone().bernoulli_(0.2), 0.2, 0.4),
        "integers": (torch.randint(3, 7, [N], device=each_mode), 4.5, 1.25**0.5),
        "dropout": (F.dropout(torch.ones_like(empty), 0.2), 1, 0.5),
    }
    for name, (x, mean, deviation) in samples.items():
        x = x.cpu().double()
        assert abs(x.mean() - mean) < 4 * deviation / N**0.5, name
        assert abs(x.std() / deviation - 1) < 0.02, name
        assert abs(torch.corrcoef(torch.stack([x[1:], x[:-1]]))[0, 1]) < 4 / N**0.5, name
    assert samples["half uniform"][0].cpu().max() < 1


def test_equal_calls_draw_different_numbers(dev):
    assert torch.rand(8, device=dev).tolist() != torch.rand(8, device=dev).tolist()


@pytest.mark.usefixtures("allow_fallback")
def test_the_device_leaves_the_cpus_generator_alone(dev):
    def program(seed):
        torch.manual_seed(seed)
        return torch.randn(17, device=dev).tolist(), torch.poisson(
            torch.ones(17, device=dev)
        ).tolist()

    assert program(3) == program(3)
    assert_same(torch.rand(4), torch.rand(4, generator=torch.Generator().manual_seed(3)))


def test_a_cpu_generator_seeds_a_draw(dev):
    def draw(generator):
        return torch.randn(5, device=dev, generator=generator).tolist()

    generator = torch.Generator().manual_seed(5)
    assert draw(torch.Generator().manual_seed(5)) == draw(generator) != draw(generator)


def test_checkpointing_replays_dropout(dev):
    x = torch.ones(256, device=dev, requires_grad=True)
    y = checkpoint(lambda t: F.dropout(t, 0.5) * t, x, use_reentrant=False)
    y.sum().backward()
    pyxc.sync()
    assert_same(x.grad, 2 * y.cpu())


def test_complex_draws_follow_a_changing_spread(dev):
    for spread in (1.0, 2.0, 3.0, 4.0):
        z = torch.empty(4000, dtype=torch.complex64, device=dev)
        assert z.normal_(0.0, spread).std().item() == pytest.approx(spread, rel=0.05)
        assert z.uniform_(0.0, spread).imag.mean().item() == pytest.approx(spread / 2, rel=0.05)


def test_a_scheduled_rate_or_spread_becomes_an_input(compiled):
    for p in (0.1, 0.3, 0.5, 0.7):
        x = torch.ones(N, device=compiled, requires_grad=True)
        dropped = F.dropout(x, p)
        dropped.sum().backward()
        empty = torch.empty_like(x)
        drawn = [empty.clone().bernoulli_(p), empty.clone().normal_(p, p), empty.uniform_(p, 2 * p)]
        figures = [dropped.max(), x.grad.max(), *(each.mean() for each in drawn), drawn[1].std()]
        wanted = [1 / (1 - p), 1 / (1 - p), p, p, 1.5 * p, p]
        assert torch.stack(figures).tolist() == pytest.approx(wanted, abs=0.015)
    assert count("compiles") == 2


def test_bad_parameters_raise_after_good_ones(dev):
    x = torch.empty(3, device=dev).bernoulli_(0.5).uniform_(1.0, 2.0).normal_(0.0, 1.0)
    for draw in (
        lambda: x.bernoulli_(1.5),
        lambda: x.uniform_(2.0, 1.0),
        lambda: x.normal_(0.0, -1.0),
    ):
        with pytest.raises(RuntimeError, match="expects"):
            draw()


@pytest.mark.parametrize("chance", [0.1, 0.5, 1.0])
def test_a_replayed_dropout_is_exactly_its_lowering(chance, auto, monkeypatch):
    results = []
    for execution in ("auto", "reference"):
        monkeypatch.setenv("PYXC_EXECUTION", execution)
        torch.manual_seed(-(2**40) - 5)
        x = torch.linspace(-1, 1, 70_000).view(700, 100).to(auto).T
        results.append([each.cpu() for each in torch.native_dropout(x, chance, True)])
    assert all(map(torch.equal, *results))
