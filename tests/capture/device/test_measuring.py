"""PyTorch's timers, profiler and memory statistics see the work that the device does."""

import gc
import sys

import pytest
import torch
from torch.nn import functional as F
from torch.utils.benchmark import Timer

import pyxc
from pyxc.capture.core.trace import Trace
from pyxc.capture.execution import scheduler
from tests.helpers import count, randn

MODES = pytest.mark.parametrize("mode", ["auto", "compiled"])
MEGABYTE = 1 << 20


def test_a_timer_runs_its_statement_each_time(auto):
    timer, runs = Timer("y = x + 1\ny @ y", globals={"x": randn(8, 8).to(auto)}), []
    for number in (10, 30):
        pyxc.metrics.reset()
        timer.timeit(number)
        runs.append(count("replays") + count("executions"))
    assert runs[1] - runs[0] == 20


@pytest.mark.parametrize(
    ("statement", "outputs"),
    [
        ("with torch.no_grad(): (x @ x + 1).relu()", 1),
        ("for n in range(3): x @ x + n", 3),
        ("(lambda: [x @ x] and None)()", 1),
        ("(x @ x + 1).T", 1),
        ("y = x @ x; y.copy_(x + 1)", 2),
        ("y = x @ x; y.add_(1); del y", 1),
        ("F.layer_norm(x, [8]) + 1", 1),
        ("x.sort(); (x + 1).sum().item(); x @ x", 4),
        # A jitted function runs its own graph, which must not run a second time.
        ("jitted(x) + 1", 1),
    ],
)
def test_a_timer_computes_dropped_results_and_no_others(auto, monkeypatch, statement, outputs):
    names = {"x": randn(8, 8).to(auto), "F": F, "jitted": pyxc.jit(lambda x: (x @ x).relu())}
    timer, roots = Timer(statement, globals=names), []
    timer.timeit(1)
    monkeypatch.setattr(scheduler, "Trace", lambda *args: roots.extend(args[0]) or Trace(*args))
    timer._timeit(2)
    assert len(roots) == 2 * outputs
    names["x"] @ names["x"]
    pyxc.sync()
    assert len(roots) == 2 * outputs


def test_an_event_that_keeps_time_waits_for_the_work_before_it(auto):
    start, end = torch.Event(enable_timing=True), torch.pyxc.Event(enable_timing=True)
    start.record()
    with pytest.raises(ValueError, match="have been recorded"):
        start.elapsed_time(end)
    x = torch.ones(3, device=auto) + 1
    end.record()
    assert count("replays") == 1
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0
    assert isinstance(end, torch.Event)
    assert x.tolist() == [2, 2, 2]


def test_the_profiler_counts_an_op_once(auto):
    x = randn(8, 8).to(auto)
    with torch.profiler.profile(with_flops=True) as profile:
        (x @ x).cpu()
        randn(2, 2) + 1
    events = {each.key: each for each in profile.key_averages()}
    assert (events["aten::mm"].count, events["aten::mm"].flops) == (1, 2 * 8**3)
    assert events["aten::add"].count == events["pyxc::replaying"].count == 1


@MODES
def test_memory_follows_the_tensors_and_the_peak_includes_temporaries(mode, request):
    device = request.getfixturevalue(mode)
    gc.collect()
    torch.accelerator.reset_peak_memory_stats()
    before = torch.accelerator.memory_allocated()
    x = randn(512, 512).to(device)
    assert torch.pyxc.memory_allocated() - before == MEGABYTE
    y = (x @ x @ x).sum(0)
    assert torch.pyxc.memory_allocated() - before == MEGABYTE + y.nbytes
    assert 3 * MEGABYTE <= torch.accelerator.max_memory_allocated() - before < 6 * MEGABYTE
    del x, y
    torch.pyxc.empty_cache()
    torch.pyxc.reset_peak_memory_stats()
    assert torch.pyxc.max_memory_allocated() == before
    free, total = torch.accelerator.get_memory_info()
    assert 0 < free < total == torch.pyxc.get_device_properties().total_memory


@MODES
def test_a_late_error_names_its_op_and_its_line(mode, request):
    device = request.getfixturevalue(mode)
    table, good, bad = (x.to(device) for x in (randn(5, 2), torch.tensor([1]), torch.tensor([7])))
    total = F.embedding(good, table)
    total, line = total + F.embedding(bad, table), sys._getframe().f_lineno
    with pytest.raises(IndexError) as raised:
        total.cpu()
    assert raised.value.__notes__ == [f"It comes from aten.embedding at {__file__}:{line}"]
