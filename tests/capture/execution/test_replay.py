"""`auto` mode's replay on PyTorch's kernels."""

import weakref

import pytest
import torch
from torch import linalg
from torch.nn import functional as F

import pyxc
from pyxc.capture.core.storage import storage_of
from pyxc.capture.execution import replay
from tests.helpers import CPU, assert_matches_cpu, assert_same, count, moved, randint, randn


def memory_of(tensor):
    return storage_of(tensor).node.buffer.array.ctypes.data


@pytest.fixture
def kernel_calls(monkeypatch):
    """Each replayed op's name, the addresses of its operands and result, and a weak result."""
    calls, run_node = [], replay.run_node

    def run_and_note(node, operands, is_check):
        result = run_node(node, operands, is_check)
        addresses = [each.data_ptr() for each in (*operands, result)]
        alive = sum(earlier() is not None for *_, earlier in calls)
        calls.append((addresses, alive, weakref.ref(result)))
        return result

    monkeypatch.setattr(replay, "run_node", run_and_note)
    return calls


def test_a_new_graph_is_replayed_without_a_compile_or_a_copy(auto, kernel_calls):
    x = randn(64).to(auto)
    y = x.exp()
    assert_same(y, randn(64).exp())
    assert kernel_calls[0][0] == [memory_of(x), memory_of(y)]
    assert [count(name) for name in ("replays", "compiles", "executions")] == [1, 0, 0]


def test_intermediates_are_freed_on_the_way(auto, kernel_calls):
    x = torch.ones(4).to(auto)
    for _ in range(20):
        x = x + 1
    assert x.tolist() == [21] * 4
    assert max(alive for _, alive, _ in kernel_calls) == 1


def test_a_result_outlives_the_buffer_that_it_came_from(auto):
    x = torch.arange(8.0).to(auto)
    same = torch.ops.aten._conj_physical(x), x.conj_physical().clone()
    pyxc.sync()
    del x
    reusing = [torch.zeros(8).to(auto) for _ in range(4)]
    assert_same([*same, reusing[0]], [torch.arange(8.0)] * 2 + [torch.zeros(8)])


def test_writes_in_place_spare_what_is_still_needed(auto):
    def program(device):
        x, copies = torch.zeros(4, 4).to(device), []
        for row in range(4):
            x[row] = x[row - 1] + 1
            x[:, row].copy_(x[:, row - 1] * 2)
            copies += [x.clone()] * (row % 2)
        return x, *copies

    assert_matches_cpu(program, auto)


def test_random_bits_are_those_of_compiled_code(auto, monkeypatch):
    def draws():
        torch.manual_seed(5)
        ones = torch.ones(100, device=auto)
        return moved([ones.uniform_(), F.dropout(ones), torch.randperm(9, device=auto)], CPU)

    replayed = draws()
    monkeypatch.setenv("PYXC_EXECUTION", "compiled")
    assert all(map(torch.equal, replayed, draws()))
    assert count("replays") == count("executions") == 1


def test_the_default_dtype_is_that_of_the_call(auto):
    third = torch.ones(1, dtype=torch.int64).to(auto) / 3
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(third, torch.tensor([1 / 3], dtype=torch.float32))
    finally:
        torch.set_default_dtype(torch.float32)


def test_bad_data_raises_the_kernels_error_and_loses_nothing(auto):
    x = torch.ones(3).to(auto)
    x.add_(1)[torch.tensor([3]).to(auto)]
    x.zero_()
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        pyxc.sync()
    assert x.tolist() == [2, 2, 2]


IDS, LENGTHS = randint(4, 2, 3), ([4, 3], [2, 1])
# Their backward ops read results that only they understand.
WITH_SAVED_STATE = {
    "det": (linalg.det, randn(2, 4, 4)),
    "det by columns": (linalg.det, randn(2, 4, 4).mT),
    "solve": (lambda a: linalg.solve(a, a[0].exp()), randn(4, 4)),
    "bag mean": (lambda w: F.embedding_bag(IDS.to(w.device), w), randn(4, 3)),
    "bag sum": (lambda w: F.embedding_bag(IDS.to(w.device), w, mode="sum"), randn(4, 3)),
    "bag max": (lambda w: F.embedding_bag(IDS.to(w.device), w, mode="max"), randn(4, 3)),
    "ctc": (lambda x: F.ctc_loss(x.log_softmax(2), IDS.to(x.device) + 1, *LENGTHS), randn(4, 2, 5)),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x), randn(1, 2, 3, 4)),
    "batch norm": (lambda x: F.batch_norm(x, None, None, training=True), randn(4, 3)),
    "log sigmoid": (F.logsigmoid, randn(5)),
    "margin": (lambda x: F.multilabel_margin_loss(x, IDS.to(x.device) % 3 - 1), randn(2, 3)),
    "weight norm": (lambda x: torch._weight_norm(x, x[:, :1].exp()), randn(3, 4)),
    "max pool": (lambda x: F.max_pool2d(x, 2), randn(1, 2, 4, 4)),
}


@pytest.mark.parametrize("modes", [("auto", "reference"), ("reference", "auto")], ids="-".join)
@pytest.mark.parametrize("name", WITH_SAVED_STATE)
def test_a_backward_pass_may_run_another_way_than_its_forward_pass(name, modes, auto, monkeypatch):
    def gradient(device):
        function, x = WITH_SAVED_STATE[name]
        monkeypatch.setenv("PYXC_EXECUTION", modes[0])
        leaf = moved(x, device).requires_grad_()
        loss = function(leaf).sin().sum()
        pyxc.sync()
        monkeypatch.setenv("PYXC_EXECUTION", modes[1])
        return torch.autograd.grad(loss, leaf)

    assert_matches_cpu(gradient, auto)
