"""What a model may do: dynamic sizes, control flow, random numbers and state."""

import math
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import pyxc
from pyxc.capture.fx.exporting import tensors
from pyxc.runtime.modules import manifest as manifests
from tests.helpers import as_tensors, assert_same, randint, randn
from tools import models

BATCH, LENGTH = Dim("batch"), Dim("length", max=32)


def test_one_program_serves_every_size(exported):
    torch.manual_seed(0)
    model = models.GPT(vocabulary=50, context=32, width=32, heads=4, layers=1).eval()
    module = exported(model, randint(50, 2, 5), dynamic_shapes=({0: BATCH, 1: LENGTH},))
    for shape in [(1, 1), (2, 5), (3, 32), (7, 2)]:
        ids = randint(50, *shape)
        assert_same(as_tensors(module(ids.numpy())), model(ids))
    with pytest.raises(IndexError, match="out of range"):
        module(np.array([[1, 50]]))


def test_sizes_as_numbers_and_along_scans(exported):
    def function(x, pairs):
        length = x.shape[1]
        scaled = x / math.sqrt(3) * length / (length + 1) + torch.sym_sqrt(length)
        scans = x.cumsum(1), x.cummax(1).values, x.logcumsumexp(1)
        return scaled, scans, pairs.unflatten(0, (-1, 2)).sum(1), length * 2

    sizes = {"x": {1: LENGTH}, "pairs": {0: 2 * Dim("half")}}
    module = exported(function, randn(2, 4), randn(6), dynamic_shapes=sizes)
    for length, count in [(1, 4), (9, 14)]:
        x, pairs = randn(2, length), randn(count)
        assert_same(as_tensors(module(x, pairs)), function(x, pairs))
    with pytest.raises(
        ValueError, match=r"pairs must be float32\[2 \* half\].*but is float32\[7\]"
    ):
        module(x, randn(7))


@pytest.mark.parametrize(
    "function",
    [lambda x: x + 1 if x.shape[0] > 1 else x, lambda x: x.squeeze(0) * 2, lambda x: x[1] * 2],
    ids=["branch", "squeeze", "index"],
)
def test_a_size_of_one_is_refused_if_the_trace_is_wrong_for_it(exported, function):
    with pytest.warns(UserWarning, match="refuse inputs where batch is 1"):
        module = exported(function, randn(3, 2), dynamic_shapes=({0: BATCH},))
    assert_same(as_tensors(module(randn(2, 2))), function(randn(2, 2)))
    with pytest.raises(ValueError, match="batch must be at least 2, but axis 0 of x makes batch 1"):
        module(randn(1, 2))


class Lopsided(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[1] < 5 * x.shape[0] else x


def test_an_inverse_keeps_its_check(exported):
    matrix = randn(3, 3) + 4 * torch.eye(3)
    module = exported(lambda x: torch.linalg.inv(x), matrix)
    assert_same(as_tensors(module(matrix)), torch.linalg.inv(matrix))
    with pytest.raises(RuntimeError, match="singular"):
        module(torch.zeros(3, 3))


@pytest.mark.parametrize("saved", [False, True])
def test_what_the_trace_assumed_is_checked(exported, tmp_path, saved):
    program = torch.export.export(Lopsided(), (randn(3, 4),), dynamic_shapes=([Dim.AUTO] * 2,))
    if saved:
        torch.export.save(program, tmp_path / "saved.pt2")
        program = torch.export.load(tmp_path / "saved.pt2")
    module = exported(program)
    assert_same(as_tensors(module(randn(1, 4))), randn(1, 4) + 1)
    with pytest.raises(ValueError, match=r"the export assumed \w+ < 5 \* \w+"):
        module(randn(2, 10))


@pytest.mark.slow
def test_branches_and_loops(exported):
    def function(x, rows, limit):
        picked = torch.cond(x.sum() > 0, lambda: x[rows] * 2, lambda: x[rows - 1].cos())

        def turn(count, total):
            return count + 1, torch.cond(
                count > 1, torch.add, torch.mul, (total, x[count[None]][0])
            )

        start = torch.zeros((), dtype=torch.int64), torch.ones_like(x[0])
        return picked, torch.while_loop(lambda count, _: count < limit, turn, start)

    x, rows = randn(5, 3).abs(), torch.tensor([0, 3])
    module = exported(function, x, rows, torch.tensor(3), dynamic_shapes=({1: LENGTH}, None, None))
    for given, limit in [(x, 0), (-randn(5, 7).abs(), 5)]:
        wanted = given[rows] * 2 if given.sum() > 0 else given[rows - 1].cos()
        total = given[:2].prod(0) + given[2:].sum(0) if limit else torch.ones(3)
        results = module(given, rows, np.int64(limit))
        assert_same(as_tensors(results), (wanted, (torch.tensor(limit), total)))
    # Only the branch that is taken can fail, and a loop ends at its first failure.
    module(-x, rows + 2, np.int64(1))
    for arguments in [(rows + 2, np.int64(1)), (rows, np.int64(2**62))]:
        with pytest.raises(IndexError):
            module(x, *arguments)


def test_numbers_that_come_from_data(exported):
    def function(x, place):
        at = place.item()
        torch._check(at >= 0)
        torch._check(at < 4)
        y = x.clone()
        y[at] = x[3 - at] * (at + 0.5)
        return y, x.narrow(0, at, 2), x.max().item() > 1

    module = exported(function, randn(5, 2), torch.tensor(1))
    for at in (0, 3):
        arguments = randn(5, 2, seed=at), torch.tensor(at)
        assert_same(as_tensors(module(*arguments)), function(*arguments))
    with pytest.raises(RuntimeError, match="assertion failed"):
        module(randn(5, 2), np.int64(4))


@pytest.mark.slow
def test_the_caller_seeds_random_numbers(exported, dev):
    def noisy(x):
        return F.dropout(x, 0.5), torch.rand_like(x)

    def looping(x):
        def turn(count, draws):
            return count + 1, torch.cat([draws[1:], torch.rand(1)])

        return torch.while_loop(lambda count, _: count < 4, turn, (torch.tensor(0), x))[1]

    x = torch.ones(64)
    module = exported({"noisy": noisy, "looping": looping}, {"noisy": (x,), "looping": (x[:4],)})
    torch.manual_seed(7)
    assert_same(noisy(x.to(dev))[1], as_tensors(module.noisy(x, seed=7))[1])
    draws = [module.noisy(x, **seed)[0] for seed in ({"seed": 7}, {"seed": 7}, {"seed": 8}, {}, {})]
    assert len({each.tobytes() for each in draws}) == 4
    assert set(draws[0]) == {0, 2}
    assert len(set(module.looping(x[:4], seed=1))) == 4


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 32)
        self.register_buffer("cache", torch.zeros(6, 32))
        self.register_buffer("filled", torch.tensor(0), persistent=False)

    def forward(self, x):
        self.cache.index_copy_(0, self.filled + torch.arange(x.shape[0]), self.linear(x))
        self.filled += x.shape[0]
        return self.cache.sum(0)

    def peek(self, x):
        return self.cache[0] + self.linear(x)


@pytest.mark.slow
def test_entry_points_share_weights_and_state(exported):
    model, x = Memory().requires_grad_(False), randn(6, 4)
    entries = {"prefill": model, "decode": lambda x: model(x), "peek": model.peek}
    args = {"prefill": (x[:2],), "decode": (x[:1],), "peek": (x,)}
    module = exported(entries, args, dynamic_shapes={"prefill": ({0: Dim("n", max=6)},)})
    assert model.filled == 0
    for name, part in [("prefill", x[:4]), ("decode", x[4:5]), ("peek", x)]:
        assert_same(as_tensors(getattr(module, name)(part)), entries[name](part))
    with pytest.raises(IndexError):
        module.prefill(x[:2])
    state = module.state()
    assert_same(as_tensors([state["cache"], state["filled"]]), [model.cache, model.filled])
    module.reset()
    assert not any(each.any() for each in module.state().values())
    with pytest.raises(TypeError, match="several entry points"):
        module(x)


def test_running_statistics_and_written_arguments(exported):
    norm = nn.BatchNorm1d(3).requires_grad_(False)
    module = exported(lambda x, total: total.add_(norm(x)) * 2, randn(4, 3), torch.zeros(4, 3))
    ours, theirs = np.zeros((3, 4), np.float32).T, torch.zeros(4, 3)
    for seed in range(2):
        x = randn(4, 3, seed=seed)
        assert_same(as_tensors(module(x, ours)), theirs.add_(norm(x)) * 2)
    assert_same(torch.tensor(ours), theirs)
    assert_same(torch.tensor(module.state()["running_var"]), norm.running_var)
    with pytest.raises(ValueError, match="writes to total, which shares memory with x"):
        module(ours, ours)


def test_calls_from_many_threads(exported):
    counter = nn.Module()
    counter.register_buffer("calls", torch.tensor(0))
    module = exported(lambda x: (x * 2, counter.calls.add_(1) + 0), randn(100))
    seen = []

    def work(number):
        for _ in range(50):
            doubled, calls = module(np.full(100, number, np.float32))
            seen.append((int(calls), bool((doubled == 2 * number).all())))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert sorted(seen) == [(calls, True) for calls in range(1, 201)]


def test_a_model_on_the_device(exported, dev):
    torch.manual_seed(0)
    model = models.GPT(vocabulary=20, context=8, width=16, heads=2, layers=1).eval()
    ids = randint(20, 2, 8)
    wanted = model(ids)
    module = exported(model.to(dev), ids.to(dev), dynamic_shapes=({0: BATCH},))
    assert_same(as_tensors(module(ids[:1])), wanted[:1])
    assert next(model.parameters()).device == dev


def test_every_unsupported_call_is_reported_with_its_line(tmp_path):
    def helper(x):
        return x.nonzero().sin()

    def function(x):
        return helper(x), torch.linalg.eigvals(x), x.cos()

    with pytest.raises(pyxc.PyxcError) as caught:
        pyxc.export(function, (randn(3, 3),), tmp_path / "module")
    lines = [f"{__file__}:{each.__code__.co_firstlineno + 1}" for each in (helper, function)]
    second, other_ops, first, fixed_size = str(caught.value).splitlines()[1:]
    assert "other ops" in other_ops
    assert "`torch.where` or `nonzero_static`" in fixed_size
    assert f"aten.nonzero.default at {lines[0]}" in first
    assert "eig" in second
    assert lines[1] in second
    assert not list(tmp_path.iterdir())


def test_a_wrong_program_is_not_written(tmp_path, monkeypatch, one_build):
    from pyxc.ir import prims
    from pyxc.ir.rewrite import on, rewrite
    from pyxc.lower import targets

    def miscompile(graph):
        return rewrite(graph, on(prims.exp)(lambda node: prims.tanh(*node.operands)))

    monkeypatch.setitem(
        targets.KERNELS, "cpu", targets.KERNELS["cpu"]._replace(legalize=(miscompile,))
    )
    with pytest.raises(pyxc.PyxcError, match=r"differs from PyTorch .* result is .* at \[0\]"):
        pyxc.export(torch.exp, (randn(3),), tmp_path / "module")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_judged_against_float32(dtype, exported, monkeypatch):
    from pyxc.ir import prims
    from pyxc.ir.rewrite import on, rewrite
    from pyxc.lower import targets

    def model(x):
        # The difference magnifies how each side has rounded.
        attended = F.scaled_dot_product_attention(x, x.flip(2), x + 8)
        return (attended - 8).float().exp()

    x = randn(1, 2, 32, 8).to(dtype)
    result = as_tensors(exported(model, x)(tensors.array_of(x)))
    exact, own = model(x.float()), model(x)
    assert (result - own).abs().max() > 1e-3 * own.max()
    assert (result - exact).abs().max() <= 3 * (own - exact).abs().max()

    def miscompile(graph):
        return rewrite(graph, on(prims.exp)(lambda node: prims.tanh(*node.operands) + 1))

    kernels = targets.KERNELS["cpu"]
    monkeypatch.setitem(
        targets.KERNELS, "cpu", kernels._replace(legalize=(miscompile, *kernels.legalize))
    )
    with pytest.raises(pyxc.PyxcError, match="differs from PyTorch"):
        exported(model, x)


def test_buffers_that_overlap_are_refused(tmp_path):
    model = nn.Module()
    model.register_buffer("whole", torch.zeros(4))
    model.register_buffer("part", model.whole[:2])
    with pytest.raises(pyxc.PyxcError, match="shares memory with"):
        pyxc.export(lambda: model.part.add_(1).sum() + model.whole, (), tmp_path / "module")
    halves = [nn.Module(), nn.Module()]
    for half, name in zip(halves, ["whole", "part"], strict=True):
        half.register_buffer(name, getattr(model, name))
    reader, writer = halves
    entries = {"read": lambda: reader.whole + 1, "write": lambda: writer.part.add_(1) + 1}
    with pytest.raises(pyxc.PyxcError, match="writes to part, which shares memory with whole"):
        pyxc.export(entries, {}, tmp_path / "module")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_only_a_bfloat16_model_gets_a_build_for_that_dot_product(dtype, tmp_path):
    model, x = nn.Linear(128, 128).to(dtype), randn(2, 128).to(dtype)
    pyxc.export(model, (x,), tmp_path, targets=["cpu-x86_64"])
    manifest = manifests.read(tmp_path)
    variants = [each["variant"] for each in manifest["programs"]]
    assert variants == ["avx512_bf16"] * (dtype is torch.bfloat16) + ["avx512", "avx2", "baseline"]
    size = manifest["files"][manifest["weights"]]["bytes"]
    assert size < 1.3 * model.weight.nbytes
