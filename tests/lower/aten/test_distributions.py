"""Random ops, by the Kolmogorov-Smirnov distance between their draws and the CPU's."""

import pytest
import torch
from torch.nn import functional as F

from tests.helpers import CPU, count

N = 20_000
# Two samples of one distribution are further apart than this once in a million times.
LIMIT = 2.7 * (2 / N) ** 0.5

# Each takes a tensor of ones.
GROUPS = {
    "transforms": {
        "exponential": lambda x: x.exponential_(2.5),
        "cauchy": lambda x: x.cauchy_(1, 0.5),
        "log_normal": lambda x: x.log_normal_(0.5, 0.25),
        "geometric": lambda x: x.long().geometric_(0.2),
        "normal with means": lambda x: torch.normal(3 * x, 2.0),
        "normal with deviations": lambda x: torch.normal(1.0, 2 * x),
        "normal with both": lambda x: torch.normal(x, x[:1] / 2),
        "normal of a size": lambda x: torch.normal(1.0, 3.0, x.shape, device=x.device),
        "bernoulli": lambda x: torch.bernoulli(0.3 * x),
        "rrelu": lambda x: F.rrelu(-x, 0.1, 0.6, training=True),
    },
    "integers": {
        "bool": lambda x: x.bool().random_(),
        "bytes": lambda x: x.char().random_(),
        "int64": lambda x: x.long().random_(),
        "all 64 bits": lambda x: x.long().random_(-(2**63), None),
        "floats": lambda x: x.random_(),
        "floats in a range": lambda x: x.random_(-3, 4),
        "a vast range": lambda x: torch.randint(-5, 3 * 2**61, x.shape, device=x.device),
    },
    "rejection": {
        "poisson": lambda x: torch.poisson(x * x.new_tensor([[0], [0.3], [9.9], [10], [1e6]])),
        "gamma": lambda x: torch._standard_gamma(x * x.new_tensor([[0.05], [1], [2.5], [1e4]])),
        "dirichlet": lambda x: torch._sample_dirichlet(x[:, None] * x.new_tensor([0.5, 1, 4])).T,
    },
}


def distance(first, second):
    first, second = (each.double().sort().values.contiguous() for each in (first, second))
    points = torch.cat([first, second], -1)
    ranks = [torch.searchsorted(each, points, right=True) for each in (first, second)]
    return (ranks[0] - ranks[1]).abs().max().item() / N


@pytest.mark.parametrize("group", GROUPS)
def test_draws_are_distributed_like_the_cpus(group, each_mode):
    torch.manual_seed(0)
    results = {name: draw(torch.ones(N, device=each_mode)) for name, draw in GROUPS[group].items()}
    for name, draw in GROUPS[group].items():
        got, want = results[name].cpu(), draw(torch.ones(N, device=CPU))
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        assert distance(got, want) < LIMIT, name
    assert count("executions") <= 1


@pytest.mark.parametrize("in_place", [False, True])
def test_rrelus_gradient_is_the_slope_that_it_drew(in_place, dev):
    x = torch.tensor([-1.0, -2.0, 4.0, -8.0]).to(dev).requires_grad_()
    y = F.rrelu(x.clone(), training=True, inplace=in_place)
    y.sum().backward()
    assert x.grad.tolist() == (y / x).tolist()
    assert len(set(x.grad.tolist())) == 4


@pytest.mark.parametrize("draw", [torch.poisson, torch.bernoulli, lambda x: torch.normal(0.0, x)])
def test_a_negative_parameter_raises(draw, dev):
    with pytest.raises(RuntimeError):
        draw(torch.tensor([0.5, -1.0]).to(dev)).cpu()
