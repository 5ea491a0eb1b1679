"""`scan` and `flex_attention`, which hold graphs, are compiled."""

import pytest
import torch
from torch._higher_order_ops.scan import scan
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

import pyxc
from pyxc.lower import pipeline
from tests.helpers import count, randn


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setenv("PYXC_FALLBACK", "error")
    torch.compiler.reset()


def recur(xs, weight):
    def step(carry, x):
        hidden = (carry["hidden"] @ weight + x).tanh()
        return {"hidden": hidden, "total": carry["total"] + x.sum()}, hidden * 2

    initial = {"hidden": xs.new_zeros(2, 3), "total": xs.new_zeros(())}
    carry, outputs = scan(step, initial, xs)
    return outputs, carry["hidden"], carry["total"]


def unrolled(xs, weight):
    states = [xs.new_zeros(2, 3)]
    for x in xs:
        states.append((states[-1] @ weight + x).tanh())
    return torch.stack(states[1:]) * 2, states[-1], xs.sum()


def with_gradients(function, length, device):
    given = [each.to(device).requires_grad_() for each in (randn(length, 2, 3), randn(3, 3))]
    results = function(*given)
    if device != "cpu":
        assert "higher_order.scan" in pyxc.dump(results[0], stage="recorded")
    grads = torch.autograd.grad(sum(each.square().sum() for each in results), given)
    return [each.detach().cpu() for each in (*results, *grads)]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "compiled"])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_scan_and_its_gradient_are_loops(mode, on_device, request):
    device, function = request.getfixturevalue(mode), torch.compile(recur, backend="pyxc")
    for length in (5, 16, 37):
        got = with_gradients(function, length, device if on_device else "cpu")
        wanted = with_gradients(unrolled, length, "cpu")
        torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)


def test_a_scan_may_hold_a_scan(dev):
    def running_sums(xs):
        def along(total, row):
            return scan(lambda total, x: (total + x, total + x), total, row)

        return scan(along, xs.new_zeros(3), xs)[1]

    xs = randn(4, 5, 3)
    got = torch.compile(running_sums, backend="pyxc")(xs)
    torch.testing.assert_close(got.flatten(0, 1), xs.flatten(0, 1).cumsum(0))


def test_a_bad_index_in_a_scans_step_raises(dev):
    def look_up(table, rows):
        return scan(lambda total, row: (total + table[row], total.clone()), table[:1] * 0, rows)

    function, table = torch.compile(look_up, backend="pyxc"), randn(4, 2)
    total, _ = function(table, torch.tensor([[1], [3]]))
    torch.testing.assert_close(total[0], table[1] + table[3])
    with pytest.raises(IndexError):
        function(table, torch.tensor([[1], [4]]))


@pytest.mark.slow
def test_a_scan_exports_for_any_length(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, xs, weight):
            return recur(xs, weight)

    shapes = ({0: torch.export.Dim.DYNAMIC}, None)
    pyxc.export(Model(), (randn(5, 2, 3), randn(3, 3)), tmp_path / "m", dynamic_shapes=shapes)
    given = randn(8, 2, 3), randn(3, 3)
    results = pyxc.load(tmp_path / "m")(*(each.numpy() for each in given))
    torch.testing.assert_close(tuple(map(torch.tensor, results)), unrolled(*given))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_stores_neither_scores_nor_mask(compiled, monkeypatch):
    slopes, length, graphs = randn(4), 200, []
    window = create_block_mask(
        lambda b, h, q, k: (q >= k) & (q - k < 30), None, None, length, length, device="cpu"
    )

    def attend(x):
        query, key, value = x.permute(2, 0, 3, 1, 4)
        result = flex_attention(
            *(query, key[:, :2], value[:, :2]),
            lambda score, b, h, q, k: (score + (k - q) * slopes[h]).tanh(),
            window,
            enable_gqa=True,
        )
        return result.transpose(1, 2).view(1, length, -1)

    optimize, x = pipeline.optimize, randn(1, length, 3, 4, 8)
    wanted = attend(x)
    monkeypatch.setattr(pipeline, "optimize", lambda g: graphs.append(optimize(g)) or graphs[-1])
    torch.testing.assert_close(torch.compile(attend, backend="pyxc")(x), wanted)
    (graph,) = graphs
    nodes = pipeline.run_passes(graph, pipeline.passes_for("cpu")).nodes
    assert max(each.size for node in nodes for each in node.results) < length * length
    assert count("executions") == 1


def test_flex_attention_obeys_the_lists_of_blocks(dev):
    """There are more blocks than a word has bits. A full block ignores the mask's function."""
    heads, blocks, size, length = 2, 70, 2, 139
    order = randn(1, heads, blocks, blocks).argsort().int()
    partial, full = order[..., :9], order[..., 9:12]
    counts = [torch.full((1, heads, blocks), each, dtype=torch.int32) for each in (9, 3)]
    mask = BlockMask.from_kv_blocks(
        *(counts[0], order, counts[1], order.roll(-9, -1)),
        BLOCK_SIZE=size,
        mask_mod=lambda b, h, q, k: q >= k,
        seq_lengths=(length, length),
    )

    def dense(listed):
        chosen = torch.zeros(order.shape, dtype=torch.bool).scatter(-1, listed.long(), True)
        return chosen.repeat_interleave(size, -1).repeat_interleave(size, -2)[..., :length, :length]

    given = randn(3, 2, heads, length, 4).unbind()
    wanted = torch.nn.functional.scaled_dot_product_attention(
        *given, dense(partial).tril() | dense(full)
    )
    got = torch.compile(flex_attention, backend="pyxc")(*given, block_mask=mask)
    torch.testing.assert_close(got, wanted)
