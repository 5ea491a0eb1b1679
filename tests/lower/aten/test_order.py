"""What comparing with the CPU to a tolerance cannot show."""

import pytest
import torch

from pyxc.compiler.program import Program
from pyxc.runtime.buffers import Buffer
from tests.helpers import assert_same, lowered_export, randn


def test_randperm_is_a_fair_permutation(dev):
    torch.manual_seed(0)
    draws = torch.stack([torch.randperm(3, device=dev) for _ in range(120)]).cpu()
    orders, counts = draws.unique(dim=0, return_counts=True)
    assert orders.sort().values.tolist() == [[0, 1, 2]] * 6
    assert counts.min() > 8


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (3, False), (5, True)])
def test_multinomial_follows_its_weights(count, replacement, each_mode):
    torch.manual_seed(0)
    weights = torch.tensor([0.0, 1, 0, 3, 6, 0])
    draws = weights.to(each_mode).expand(4000, 6).multinomial(count, replacement).cpu()
    assert (weights[draws] > 0).all()
    torch.testing.assert_close(
        draws[:, 0].bincount(minlength=6) / 4000, weights / 10, atol=0.03, rtol=0
    )
    if not replacement:
        assert draws.sort().values.diff().all()


class Views(torch.nn.Module):
    def forward(self, x):
        y = x.transpose(0, 2) * 2
        return (
            x.diagonal(-1, 2, 0),
            x.diagonal(9),
            x.repeat(2, 1, 3, 1),
            x.unfold(1, 2, 2),
            x[:, 9:],
            *x.unbind(-3),
            x.slice_scatter(y.transpose(0, 2)[..., :2], 2, -4, None, 2),
            x.select_scatter(x[:, 0], 1, -1),
            x.diagonal_scatter(-x.diagonal(1, 1, 2), 1, 1, 2),
            y[1:].as_strided((2, 3), (7, 2)),
            y[1:].as_strided((4,), (3,), 0),
        )


@pytest.mark.parametrize("target", [None, "cpu"])
def test_the_views_of_an_exported_graph(target, compiled):
    x = randn(3, 4, 5)
    graph, _ = lowered_export(Views(), x)
    results, _ = Program(graph, target).bind([])([Buffer.copy_of(x.numpy())])
    assert_same([torch.tensor(each.array) for each in results], Views()(x))


@pytest.mark.parametrize("mode", ["dev", "compiled"])
@pytest.mark.parametrize(("k", "largest"), [(1, True), (5, False), (20, True), (300, False)])
@pytest.mark.slow
def test_top_k_of_long_rows_follows_a_stable_sort(k, largest, mode, request):
    device = request.getfixturevalue(mode)
    for length in (3001, 3500, 4007):
        x = randn(2, length).mul(4).round()
        x[0, [7, 900, 2999]] = torch.tensor([float("nan"), float("inf"), -float("inf")])
        wanted = x.sort(dim=1, descending=largest, stable=True)
        assert_same(x.to(device).topk(k, largest=largest), [each[:, :k] for each in wanted])


@pytest.mark.parametrize("mode", ["dev", "compiled"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
def test_a_rank_in_a_long_row_follows_a_stable_sort(dtype, mode, request):
    x = randn(70_001, 2).mul(40).round().to(dtype)
    if dtype.is_floating_point:
        x[[7, 900, 2999], 0] = torch.tensor([torch.nan, torch.inf, -torch.inf], dtype=dtype)
    values, places = x.sort(dim=0, stable=True)
    on_device = x.to(request.getfixturevalue(mode))
    ranks = (0, 20_000, 70_000)
    got = [each for rank in ranks for each in on_device.kthvalue(rank + 1, dim=0)]
    medians = [on_device.median(0).values, on_device.nanmedian(0).values, on_device[:, 1].median()]
    assert_same(got, [each[rank] for rank in ranks for each in (values, places)])
    assert_same(medians, [x.median(0).values, x.nanmedian(0).values, x[:, 1].median()])


def test_a_running_sum_of_negative_zeros_is_positive(each_mode):
    assert not torch.full([3], -0.0).to(each_mode).cumsum(0).cpu().signbit().any()
