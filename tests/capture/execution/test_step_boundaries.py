"""Where steps end without `sync`, and what overlaps them."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import pyxc
from pyxc.capture.execution import graph_cache, program_thread, replay, step_boundaries
from pyxc.compiler import program
from pyxc.compiler.program import Program
from pyxc.support import stats
from tests.helpers import assert_matches_cpu, assert_same, count, randn


def hits():
    return [record.hits for record in stats.graphs.values()]


def train(device, steps, read_loss=False):
    torch.manual_seed(0)
    model = nn.Linear(4, 2).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        loss = model(randn(3, 4, seed=step).to(device)).tanh().sum()
        if read_loss:
            loss.item()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.weight.detach().cpu()


def test_an_optimizers_step_ends_the_graph(auto):
    assert_matches_cpu(lambda device: train(device, 6), auto)
    assert hits() == [6]


def test_reading_the_loss_does_not_repeat_the_forward_pass(auto, monkeypatch):
    ran, run_node = [], replay.run_node
    monkeypatch.setattr(replay, "run_node", lambda n, *x: ran.append(n.call) or run_node(n, *x))
    assert_matches_cpu(lambda device: train(device, 3, read_loss=True), auto)
    assert [call.op.name for call in ran if type(call) is not int].count("aten.tanh") == 3
    assert hits() == [3, 3]


@pytest.mark.parametrize("period", [3, 7, 45, 130])
def test_a_cap_flushes_a_loop_at_places_that_repeat(period, auto, monkeypatch):
    monkeypatch.setattr(step_boundaries, "MAX_CALLS", 100)
    x = torch.zeros(period).to(auto)

    def run(turns):
        for _ in range(turns):
            for index in range(period - 1):
                x.roll(index)
                x.add_(1)
            x.neg_()

    run(4 + 400 // period)
    settled = len(hits())
    run(4 + 400 // period)
    assert len(hits()) == settled
    assert max(record.ops for record in stats.graphs.values()) <= 100


def test_uploads_count_towards_the_cap(auto, monkeypatch):
    monkeypatch.setattr(step_boundaries, "MAX_UPLOADED_BYTES", 40_000)
    total = torch.zeros(1000).to(auto)
    for _ in range(50):
        total += torch.ones(1000).to(auto)
    assert count("replays") >= 4
    assert total[0].item() == 50


@pytest.fixture
def gate(monkeypatch):
    """Programs wait for this event before they run."""
    monkeypatch.setattr(program, "_MAX_COST_FOR_ONE_THREAD", 0)
    event, bind = threading.Event(), Program.bind

    def gated(self, parameters=()):
        run = bind(self, parameters)
        return lambda *arguments: event.wait(60) and run(*arguments)

    monkeypatch.setattr(Program, "bind", gated)
    yield event
    event.set()


def test_the_next_step_is_recorded_while_a_program_runs(compiled, gate):
    x = torch.ones(2).to(compiled)
    x.add_(1)
    pyxc.sync()
    earlier = x * 10
    x.add_(1)
    assert stats.counts["executions"] == 0
    gate.set()
    assert (x.tolist(), earlier.tolist()) == ([3, 3], [20, 20])


def test_a_check_that_fails_meanwhile_undoes_the_next_step_too(compiled, gate):
    x = torch.ones(3).to(compiled)
    x.add_(1)
    x.add_(x[torch.tensor([3]).to(compiled)])
    pyxc.sync()
    x.mul_(5)
    gate.set()
    with pytest.raises(IndexError):
        x.tolist()
    assert x.tolist() == [2, 2, 2]


def test_threads_share_the_device(auto):
    def count_up(start):
        x = torch.full([4], start).to(auto)
        for step in range(30):
            x.mul_(1).add_(1)
            pyxc.sync() if step % 2 else x.sum().item()
        return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_up, range(8))) == [[start + 30] * 4 for start in range(8)]


@pytest.mark.parametrize("at", range(6))
def test_an_interrupted_step_can_go_on(at, auto, monkeypatch):
    countdown, run_node = iter(range(99)), replay.run_node

    def interrupt(*call):
        if next(countdown) == at:
            raise KeyboardInterrupt
        return run_node(*call)

    monkeypatch.setattr(replay, "run_node", interrupt)
    x = torch.ones(4).to(auto)
    for row in range(3):
        x[row].add_(row + 1)
    with pytest.raises(KeyboardInterrupt):
        pyxc.sync()
    assert x.tolist() == [2, 3, 4, 1]


def test_graphs_in_memory_are_evicted_by_size(auto, monkeypatch):
    monkeypatch.setattr(graph_cache, "BUDGET_BYTES", 300_000)
    for rank in range(1, 12):
        assert_same(torch.ones([1] * rank).to(auto) * 2, torch.full([1] * rank, 2.0))
    assert len(stats.graphs) == 4


def test_partial_uploads_count_towards_the_cap(auto, monkeypatch):
    monkeypatch.setattr(step_boundaries, "MAX_CALLS", 20)
    ring = torch.zeros(8, 4).to(auto)
    for step in range(100):
        ring[step % 8] = torch.full([4], step)
    assert count("replays") >= 4
    assert ring[:, 0].tolist() == [96, 97, 98, 99, 92, 93, 94, 95]


def in_the_middle_of_a_replay(monkeypatch, action):
    """As a signal handler would run."""
    calls, run_node = iter(range(99)), replay.run_node

    def run(*call):
        if next(calls) == 1:
            action()
        return run_node(*call)

    monkeypatch.setattr(replay, "run_node", run)


def test_a_handlers_exception_loses_nothing(auto, monkeypatch):
    def time_out():
        raise TimeoutError

    x = torch.zeros(2).to(auto).add_(1)[torch.tensor([0]).to(auto)].add_(1)
    in_the_middle_of_a_replay(monkeypatch, time_out)
    with pytest.raises(TimeoutError):
        pyxc.sync()
    assert x.tolist() == [2]


def test_a_handler_may_read_a_tensor(auto, monkeypatch):
    x, seen = torch.zeros(1).to(auto).add_(1).mul_(3).add_(1), []
    in_the_middle_of_a_replay(monkeypatch, lambda: seen.append(x.item()))
    pyxc.sync()
    assert seen == x.tolist() == [4]


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_an_error_loses_nothing(auto):
    x, warned = torch.zeros(1).to(auto), 0
    for rank in range(1, 21):
        x += torch.ones([1] * rank).to(auto).mean()
        try:
            pyxc.sync()
        except UserWarning:
            warned += 1
    assert (x.item(), warned) == (20, 1)


def test_the_thread_that_runs_programs_cannot_wait_for_itself(auto):
    x = torch.ones(1).to(auto)
    with pytest.raises(pyxc.PyxcError, match="finalizer"):
        program_thread.submit(x.cpu).result()


def test_a_result_that_another_thread_spoiled_raises(auto):
    x = torch.ones(3).to(auto)
    with ThreadPoolExecutor(1) as pool:
        picked = pool.submit(lambda: x[torch.tensor([3]).to(auto)] + 1).result()
        with pytest.raises(IndexError):
            picked.cpu()
        assert pool.submit(x.tolist).result() == [1, 1, 1]
        pool.submit(lambda: x[torch.tensor([3]).to(auto)])
    with pytest.raises(IndexError):
        pyxc.sync()


def test_recording_a_step_again_sets_off_no_cycle_collection(dev):
    def step(x):
        for _ in range(3000):
            x = x + 1
        return x

    first = step(torch.zeros((), device=dev))
    assert first.item() == 3000
    gc.collect()
    before = gc.get_stats()
    second = step(first)
    assert gc.get_stats() == before
    assert second.item() == 6000
