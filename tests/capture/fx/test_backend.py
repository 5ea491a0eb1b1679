"""`torch.compile(backend="pyxc")`, on device tensors and on the CPU's own."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import pyxc
from pyxc.lower.aten.registry import aten
from pyxc.support import stats
from tests.helpers import CPU, assert_same, count, moved, randint, randn, run_python
from tools import models


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


@pytest.fixture(params=["device", "cpu"])
def place(request, dev):
    return dev if request.param == "device" else CPU


def ours(function, **how):
    return torch.compile(function, backend="pyxc", **how)


def assert_like_eager(function, place, *calls, **how):
    """Results, and what becomes of the arguments."""
    optimized = ours(function, **how)
    for arguments in calls:
        mine, theirs = moved(arguments, place), moved(arguments, CPU)
        assert_same([optimized(*mine), mine], [function(*theirs), theirs])


@pytest.mark.slow
def test_it_is_found_with_no_import_and_registers_no_device():
    program = """
import sys, torch
assert "pyxc" not in sys.modules
y = torch.compile(lambda x: (x @ x).relu() + 1, backend="pyxc")(torch.eye(2))
import pyxc
print(y.tolist(), pyxc.metrics.counters()["executions"], torch.accelerator.is_available())
"""
    assert run_python("-c", program) == "[[2.0, 1.0], [1.0, 2.0]] 1 False\n"


def losses_and_weights(model, batches, device, prepare=lambda each: each):
    model = copy.deepcopy(model).to(device)
    run, optimizer = prepare(model), torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    losses = []
    for inputs, targets in batches:
        loss = models.classification_loss(run(inputs.to(device)), targets.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return [losses, list(model.state_dict().values())]


@pytest.mark.slow
def test_training_a_transformer_on_changing_lengths(place):
    torch.manual_seed(0)
    model = models.GPT(vocabulary=11, context=8, width=8, heads=2, layers=1)
    batches = [randint(11, 2, 3, length, seed=length).unbind() for length in (4, 6, 5)]
    got = losses_and_weights(model, batches, place, ours)
    assert_same(got, losses_and_weights(model, batches, CPU))


@pytest.mark.parametrize("on_device", [True, False])
@pytest.mark.slow
def test_training_updates_running_statistics(each_mode, on_device):
    torch.manual_seed(0)
    model = models.cnn(channels=4, classes=3)
    batches = [(randn(4, 3, 8, 8, seed=n), randint(3, 4, seed=n)) for n in range(2)]
    got = losses_and_weights(model, batches, each_mode if on_device else CPU, ours)
    assert_same(got, losses_and_weights(model, batches, CPU))


def test_a_training_step_is_one_graph_with_two_calls_for_the_model(dev):
    model = models.mlp(4, 8, 8, 3).to(dev)
    run, optimizer = ours(model), torch.optim.SGD(model.parameters(), lr=0.1)
    run(randn(2, 4).to(dev)).backward(randn(2, 3).to(dev))
    optimizer.step()
    pyxc.sync()
    (graph,) = stats.graphs.values()
    # An update for each parameter, and the reads of the saved and the returned transposes.
    assert graph.ops <= 2 + 6 + 5


@pytest.mark.parametrize("function", [torch.linalg.det, lambda x: torch.linalg.slogdet(x)[1]])
@pytest.mark.parametrize("is_turned", [False, True])
def test_the_gradient_of_a_determinant(function, is_turned, place):
    def gradient(run, x):
        x = (x.mT if is_turned else x).requires_grad_()
        return torch.autograd.grad(run(x).sum(), x)

    x = randn(2, 4, 4)
    assert_same(gradient(ours(function), x.to(place, copy=True)), gradient(function, x))


def test_graph_breaks(place):
    def branching(x):
        y = x.sin()
        return y * 2 if y.sum() > 0 else y - 1

    assert_like_eager(branching, place, [torch.ones(3)], [-torch.ones(3)])


def test_inputs_are_written_in_place(place):
    def update(x, y):
        x[1:].mul_(2)
        y.add_(x.sum())
        return x + 1

    assert_like_eager(update, place, [randn(3, 2), randn(4)])


def test_results_share_memory_as_they_do_in_eager(place):
    def aliasing(x):
        y = x * 2
        return x[1], y, y.t(), y + 0

    x = randn(3, 2).to(place)
    row, y, transposed, other = ours(aliasing)(x)
    x.zero_()
    y.fill_(1)
    assert_same([row, transposed, other], [torch.zeros(2), torch.ones(2, 3), randn(3, 2) * 2])


def test_strided_misaligned_and_empty_arguments(place):
    base = randn(4, 6, 5).to(place)
    views = [base.permute(2, 0, 1), base[1:, ::2], base[1], base[:1].expand(3, 6, 5), base[:0]]
    for view in views:
        got, wanted = ours(lambda x: x.exp() + 1, dynamic=False)(view), view.cpu().exp() + 1
        assert_same(got, wanted)
        assert got.stride() == wanted.stride()


def test_changing_shapes_on_the_cpu_compile_twice(compiled):
    def attend(x, y):
        return (x @ y.T).softmax(-1) @ y

    assert_like_eager(attend, CPU, *([randn(n, 24), randn(n + 9, 24)] for n in (3, 5, 17, 40)))
    assert count("compiles") == 2


def test_an_integer_that_changes(place):
    def pick(x, at):
        return x[at] * at

    assert_like_eager(pick, place, *([randn(16, 2), at] for at in range(12)))


def test_a_float_that_changes(place):
    assert_like_eager(lambda x, rate: x * rate, place, *([randn(3), 0.1 * n] for n in range(1, 5)))


def test_an_optimizer_can_be_compiled(place):
    def trained(device, prepare):
        weight = nn.Parameter(randn(3, 2).to(device))
        step = prepare(torch.optim.AdamW([weight], lr=0.1, foreach=True).step)
        for seed in range(3):
            weight.grad = randn(3, 2, seed=seed).to(device)
            step()
        return weight

    assert_same(trained(place, ours), trained(CPU, lambda step: step))


def test_an_op_without_a_lowering_falls_back_between_two_programs(place, allow_fallback):
    def spectrum(x):
        return torch.linalg.eigvals(x + x.T).abs().sum() * 2

    assert_like_eager(spectrum, place, [randn(3, 3)], fullgraph=True)
    assert count("aten::linalg_eig") + count("aten::_linalg_eigvals") == 1


def test_a_fallback_on_the_cpu_obeys_the_setting(dev):
    with pytest.raises(pyxc.PyxcError, match="PYXC_FALLBACK=error"):
        ours(lambda x: torch.linalg.eig(x)[0])(randn(3, 3))


def test_a_bad_index_raises(each_mode):
    look_up = ours(lambda table, rows: F.embedding(rows, table).sum())
    for device in (each_mode, CPU):
        with pytest.raises(IndexError):
            look_up(randn(3, 2).to(device), torch.tensor([3]).to(device)).item()


def test_seeds_come_from_the_generator_of_the_tensors(place):
    drop = ours(lambda x: F.dropout(x, 0.5) + 2 * F.dropout(x, 0.5))
    x = torch.ones(200).to(place)
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert drop(x).equal(first)
    assert not first.equal(second)
    assert set(first.tolist()) == {0, 2, 4, 6}


def test_a_replay_draws_the_bits_of_the_op_by_op_device(each_mode):
    def noisy(x):
        return x + torch.rand_like(x) * torch.rand_like(x)

    results = []
    for function in (noisy, ours(noisy)):
        torch.manual_seed(1)
        results.append(function(torch.ones(5).to(each_mode)).cpu())
    assert_same(*results)


@torch.no_grad()
def test_cpu_weights_are_read_afresh(compiled):
    model, x = nn.Linear(32, 48), randn(16, 32)
    run = ours(model)
    run(x)
    model.weight.data.numpy()[:] = 1
    assert_same(run(x), model(x))


@torch.no_grad()
def test_frozen_weights_belong_to_their_own_module_and_follow_a_load(compiled):
    first, second, x = models.mlp(32, 48), models.mlp(32, 48), randn(16, 32)
    runs = [ours(each, options={"freeze": True}) for each in (first, second)]
    assert_same([run(x) for run in runs], [first(x), second(x)])
    first.load_state_dict(second.state_dict())
    assert_same(runs[0](x), second(x))
    assert count("compiles") == 1


def test_weights_made_in_inference_mode_are_not_frozen(compiled):
    with torch.inference_mode():
        model, x = nn.Linear(40, 40), randn(20, 40)
        run = ours(model, options={"freeze": True})
        run(x)
        model.weight.mul_(2)
        assert_same(run(x), model(x))


def test_long_sums_of_any_length_do_not_drift(compiled):
    def totals(x):
        return x.mean(0), x.T @ x / len(x), x[:, 0] @ x[:, 1] / len(x), x[2:].mean(0)

    got = ours(totals, dynamic=True)(torch.full([1 << 20, 8], 0.1))
    for total, wanted in zip(got, (0.1, 0.01, 0.01, 0.1), strict=True):
        torch.testing.assert_close(total, torch.full_like(total, wanted), rtol=3e-5, atol=0)


def test_as_strided_counts_from_the_start_of_the_memory(place):
    pick, x = ours(lambda x: x.as_strided([2], [1], 1) + 0), torch.arange(20.0).to(place)
    assert pick(x[:6].clone()).tolist() == pick(x[5:11]).tolist() == [1, 2]


def test_ops_that_hold_graphs_are_left_to_pytorch(place, allow_fallback):
    def choose(x):
        return torch.cond(x.sum() > 0, torch.sin, lambda x: x * 2, (x,)) + 1

    got = [ours(choose)(sign * torch.ones(2).to(place)) for sign in (1, -1)]
    assert_same(got, [torch.ones(2).sin() + 1, -torch.ones(2)])


def test_an_inverse_keeps_its_check(allow_fallback):
    with pytest.raises(RuntimeError, match="singular"):
        torch.compile(lambda x: torch.linalg.inv(x), backend="pyxc")(torch.zeros(3, 3))


def test_a_checkpoint_on_the_cpu_draws_the_same_numbers_twice(allow_fallback):
    x = torch.ones(8, requires_grad=True)
    y = ours(lambda x: checkpoint(lambda x: x * torch.rand_like(x), x, use_reentrant=False))(x)
    y.sum().backward()
    assert_same(x.grad, y)


def test_a_view_of_another_width(place, allow_fallback):
    assert_like_eager(lambda x: (x + 1).view(torch.int16) + 1, place, [randn(4)])


def test_literal_tensors_compile(place):
    assert_like_eager(lambda x: x[[0, 2, 1]] * x.new_tensor([2.0, 3.0]), place, [randn(3, 2)])


def test_graphs_on_cpu_tensors_are_saved(dev, monkeypatch, tmp_path):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path))
    ours(lambda x: x.cosh())(torch.ones(2))
    assert "aten.cosh" in next(tmp_path.glob("*/1.recorded.pxir")).read_text()


def test_the_number_of_threads_may_change(compiled):
    x, threads = randn(200, 200), torch.get_num_threads()
    square = ours(lambda x: x @ x / 16)
    try:
        for wanted in (3, 1, 2):
            torch.set_num_threads(wanted)
            assert_same([square(x), x.to(compiled) @ x.to(compiled) / 16], [x @ x / 16] * 2)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("how", [{"options": {"frozen": True}}, {"mode": "max-autotune"}])
def test_an_unknown_option_is_refused(how):
    with pytest.raises(Exception, match=r"the pyxc backend('s one option| has no modes)"):
        ours(torch.neg, **how)(torch.ones(1))


class KeepsLargestGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, largest):
        ctx.save_for_backward(largest)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (largest,) = ctx.saved_tensors
        scaled = grad / largest
        largest.copy_(grad.abs().max())
        return scaled, None


def test_a_backward_pass_that_writes_to_a_buffer(place):
    def run(place, prepare):
        x, largest = randn(3).to(place).requires_grad_(), torch.full([], 4.0, device=place)
        step = prepare(lambda x: KeepsLargestGradient.apply(x, largest).sin().sum())
        for _ in range(2):
            step(x).backward()
        return x.grad, largest

    assert_same(run(place, ours), run(CPU, lambda each: each))


def test_a_write_comes_after_the_reads_before_it(place):
    def shift(x, y, z):
        doubled = x * 2
        x.copy_(y)
        y.copy_(z)
        return doubled, x[1:]

    assert_like_eager(shift, place, [randn(3, seed=seed) for seed in range(3)])


@pytest.mark.parametrize("checkpointed", [False, True])
def test_batch_norm_as_the_first_layer(place, checkpointed):
    def run(place, prepare):
        layer, x = nn.BatchNorm1d(4).to(place), randn(6, 4).to(place)
        prepare(layer)(x).sin().sum().backward()
        return layer.weight.grad, layer.bias.grad, layer.running_mean, layer.running_var

    def prepare(layer):
        return ours(
            functools.partial(checkpoint, layer, use_reentrant=False) if checkpointed else layer
        )

    assert_same(run(place, prepare), run(CPU, lambda each: each))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: torch.linalg.vector_norm(x, n - 2, -1),
        lambda x, n: x.renorm(n, 0, 1.0),
        lambda x, n: aten.convolution(x, x[:, :1], None, [n], [0], [1], True, [0], 1),
    ],
    ids=["norm", "renorm", "stride"],
)
def test_an_integer_that_changes_and_must_be_known(function, place):
    assert_like_eager(function, place, *((randn(2, 2, 4), n) for n in (3, 2, 4)), dynamic=True)


def test_the_gradient_of_a_write_to_a_complex_view_is_compiled(dev, monkeypatch):
    def clear_a_row(x):
        z = x.to(torch.complex64) * 1j
        z[0].zero_()
        return z.imag.sum()

    monkeypatch.setenv("PYXC_FALLBACK", "error")
    x = randn(2, 3).requires_grad_()
    ours(clear_a_row)(x).backward()
    assert x.grad.tolist() == [[0.0] * 3, [1.0] * 3]


def test_bit_views_and_strided_writes_compile(place):
    def loss(x):
        y = torch.zeros_like(x)
        y[:, 1] += x[:, 0].square()
        y[:, 1] += x[:, 0].square()
        return y.sin().sum()

    def function(x):
        exponents = (x * 2).view(torch.int16)[:, 1::2] >> 7
        return torch.func.grad(loss)(x), exponents, torch._neg_view(x * 2) + 1

    assert_like_eager(function, place, (randn(4, 3),), fullgraph=True)
    assert [name for name in pyxc.metrics.counters() if "::" in name] == []
