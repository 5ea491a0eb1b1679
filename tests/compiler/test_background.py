"""Compiles in the background, and what can go wrong around them."""

import contextlib
import functools
import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import pyxc
from pyxc.capture.execution import graph_cache
from pyxc.capture.graphs import races
from pyxc.compiler import background, program
from pyxc.compiler.program import Program
from pyxc.compiler.worker import Worker, WorkerDied
from pyxc.runtime import cache, iree_compile
from tests.helpers import CPU, ROOT, assert_same, count, randn, run_python
from tests.models.training import train

LOOP = """
import torch, pyxc
x = torch.zeros(4).to(pyxc.device())
for _ in range(3):
    x.add_(1)
    pyxc.sync(wait=True)
"""


def steps(device, times=1, size=8):
    for seed in range(times):
        x = randn(size, size, seed=seed)
        assert_same((x.to(device) @ x.to(device)).tanh(), (x @ x).tanh())


def descendants(pid):
    """Each live process under `pid`, with its command line."""
    found = {}
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                found |= {child: Path(f"/proc/{child}/cmdline").read_text()} | descendants(child)
    return found


def eventually(function):
    deadline = time.monotonic() + 120
    while not (result := function()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def find_process(parent, word):
    return eventually(lambda: [pid for pid, line in descendants(parent).items() if word in line])[0]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


@pytest.mark.slow
def test_a_recurring_graph_is_compiled_and_takes_over(auto):
    steps(auto, 3)
    assert (count("replays"), count("executions")) == (3, 0)
    pyxc.sync(wait=True)
    steps(auto, 2)
    assert [count(name) for name in ("replays", "compiles", "executions")] == [3, 1, 2]


@pytest.mark.slow
def test_training_changes_over_by_itself_and_follows_the_cpu(auto):
    expected = pytest.approx(train("mlp", CPU)[0], rel=1e-3)

    def run():
        assert train("mlp", auto)[0] == expected
        return count("executions")

    eventually(run)
    assert count("replays") > 2


@pytest.mark.slow
def test_the_costliest_graph_compiles_first(auto, monkeypatch):
    order, jobs = [], []

    class Job(background.Job):
        def begin(self):
            order.append(self.usage.seconds)

    monkeypatch.setattr(background._worker, "call", lambda *_: 1 / 0)
    with background._queue._changed:
        for cost in (10, 30, 20):
            jobs.append(Job(ops=0))
            background.note_replay(jobs[-1], cost)
    pyxc.sync(wait=True)
    assert order == [30, 20, 10]


def test_a_graph_that_will_not_compile_keeps_replaying_with_one_warning(auto, monkeypatch):
    monkeypatch.setenv("PYXC_COMPILE_TIMEOUT", "0.001")
    steps(auto, 2)
    pyxc.sync(wait=True)
    with pytest.warns(UserWarning, match="keeps replaying.*TIMEOUT") as caught:
        steps(auto, 3)
    assert len(caught) == 1
    assert (count("replays"), count("executions")) == (5, 0)
    assert "failed to compile" in pyxc.metrics.report()


def test_deterministic_runs_never_change_over(auto):
    torch.use_deterministic_algorithms(True)
    try:
        first = train("mlp", auto)[0]
        pyxc.sync(wait=True)
        assert train("mlp", auto)[0] == first
    finally:
        torch.use_deterministic_algorithms(False)
    assert count("compiles") == count("executions") == 0


@pytest.mark.parametrize("victim", ["iree-compile", "pyxc.compiler.worker"])
@pytest.mark.slow
def test_a_killed_compile_is_tried_again(victim, auto, monkeypatch):
    steps(auto, 2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(pyxc.sync, wait=True)
        find_process(os.getpid(), "iree-compile")
        os.kill(find_process(os.getpid(), victim), signal.SIGKILL)
        waiting.result(120)
    if victim == "iree-compile":
        # A dead worker is replaced at once. A killed compiler is retried only after a pause.
        with pytest.warns(UserWarning, match="try again later.*status -9"):
            steps(auto)
        assert count("executions") == 0
        later = SimpleNamespace(monotonic=lambda: time.monotonic() + 60)
        monkeypatch.setattr(background, "time", later)
        pyxc.sync(wait=True)
    steps(auto)
    assert (count("executions"), count("compile_retries")) == (1, 0)


def test_a_graph_whose_compiles_are_killed_is_tried_again_ever_later(auto, monkeypatch):
    asked, clock = [], SimpleNamespace(monotonic=lambda: now)

    def killed(*_):
        asked.append(now)
        raise WorkerDied("its process ended", -signal.SIGKILL)

    monkeypatch.setattr(background, "time", clock)
    monkeypatch.setattr(background, "_MAX_PAUSE_SECONDS", 120)
    monkeypatch.setattr(background._worker, "call", killed)
    with pytest.warns(UserWarning, match="try again later") as caught:  # noqa: PT031
        for now in range(0, 340, 10):  # noqa: B007
            steps(auto, 2)
            pyxc.sync(wait=True)
    assert (asked, len(caught)) == ([0, 30, 90, 210, 330], 1)


def test_a_graph_that_crashes_its_worker_is_not_tried_again(auto, monkeypatch):
    def crashed(*_):
        raise WorkerDied("its process ended", -signal.SIGSEGV)

    monkeypatch.setattr(background._worker, "call", crashed)
    steps(auto, 2)
    pyxc.sync(wait=True)
    with pytest.warns(UserWarning, match="keeps replaying"):
        steps(auto)
    assert "failed to compile" in pyxc.metrics.report()


@contextlib.contextmanager
def killing_workers(monkeypatch):
    """Each worker that is given work is killed."""
    call, killed = Worker.call, []

    def call_when_dead(worker, *arguments):
        killed.append(worker._process.kill())
        return call(worker, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Worker, "call", call_when_dead)
        yield killed


@pytest.mark.slow
def test_a_graph_whose_worker_was_killed_twice_compiles_later(auto, monkeypatch):
    monkeypatch.setattr(background, "_FIRST_PAUSE_SECONDS", 0.5)
    with killing_workers(monkeypatch) as killed:
        steps(auto, 2)
        pyxc.sync(wait=True)
    assert len(killed) == 2
    with pytest.warns(UserWarning, match="try again later.*status -9"):
        steps(auto)
    time.sleep(0.5)
    pyxc.sync(wait=True)
    steps(auto)
    assert count("executions") == 1


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "compiler"])
def test_a_killed_compile_that_a_step_waits_for_fails_only_that_step(
    victim, compiled, monkeypatch, tmp_path
):
    (script := tmp_path / "compiler").write_text("#!/bin/sh\nkill -KILL $$\n")
    script.chmod(0o755)
    killing = mock.patch.object(iree_compile, "compiler_path", return_value=str(script))
    with (
        killing_workers(monkeypatch) if victim == "worker" else killing,
        pytest.raises(pyxc.PyxcError, match="status -9"),
    ):
        steps(compiled)
    steps(compiled)
    assert count("executions") == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, None], ids=str)
@pytest.mark.slow
def test_the_end_of_a_program_leaves_no_process(how, tmp_path):
    program = LOOP.replace("wait=True", "") + (
        "import threading\n"
        "threading.Thread(target=pyxc.sync, args=[True], daemon=True).start()\n"
        "input()"
    )
    command, variables = [sys.executable, "-c", program], {"PYXC_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        iree_compile = find_process(process.pid, "iree-compile")
        # Stopped, it would never end by itself, so an exit that waited for it would hang.
        os.kill(iree_compile, signal.SIGSTOP)
        family = descendants(process.pid)
        if how:
            process.send_signal(how)
        process.communicate(b"\n", timeout=60)
    assert how or process.returncode == 0
    assert eventually(lambda: all(map(is_gone, family)))


@pytest.mark.slow
def test_four_processes_share_a_damaged_cache(tmp_path):
    def run(execution):
        program = f"{LOOP}print(x.tolist(), pyxc.metrics.counters()['executions'] > 0)"
        return run_python("-c", program, PYXC_CACHE_DIR=tmp_path, PYXC_EXECUTION=execution).strip()

    assert run("compiled") == "[3.0, 3.0, 3.0, 3.0] True"
    (entry,) = (tmp_path / "programs").iterdir()
    for each in (entry, *(tmp_path / "graphs").iterdir()):
        each.write_bytes(each.read_bytes()[:-40])
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, ["auto", *["compiled"] * 3])) == {"[3.0, 3.0, 3.0, 3.0] True"}
    assert list((tmp_path / "programs").iterdir()) == [entry]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYXC_CACHE_DIR", str(tmp_path))
        assert cache.load(entry.stem)


@pytest.mark.slow
def test_a_cache_that_the_worker_cannot_write_gives_one_warning(auto):
    pyxc.config.cache_dir.write_text("a file is in the way")
    with pytest.warns(UserWarning, match="cannot write to its cache") as caught:  # noqa: PT031
        for size in (4, 5):
            steps(auto, 2, size)
            pyxc.sync(wait=True)
            steps(auto, 1, size)
    assert (len(caught), count("executions")) == (1, 2)


@pytest.mark.slow
def test_forked_loaders_run_beside_compiled_steps():
    program = f"""{LOOP}
from torch.utils.data import DataLoader

def collate(rows):
    return (torch.stack(rows).to(x.device) * 2).cpu()

for epoch in range(2):
    x.add_(1)
    pyxc.sync()
    workers = {{"num_workers": 2, "multiprocessing_context": "fork"}}
    for batch in DataLoader(torch.ones(6, 4), 2, collate_fn=collate, **workers):
        x.add_(batch.to(x.device)[0])
        pyxc.sync()
print(x.tolist(), pyxc.metrics.counters()["executions"] > 0)
"""
    assert run_python("-c", program).strip() == "[17.0, 17.0, 17.0, 17.0] True"


@pytest.mark.slow
def test_a_compile_that_an_earlier_process_left_undone_starts_at_once(auto, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(background._worker, "call", lambda *_: 1 / 0)
        steps(auto, 2)
        pyxc.sync(wait=True)
    graph_cache.forget_all()
    monkeypatch.setattr(background, "_WORTH_COMPILING", math.inf)
    steps(auto, 2)
    assert eventually(lambda: count("compiles")) == 1


def with_programs(monkeypatch, change):
    """`change` gets each run of a program, and does it or not."""
    bind = Program.bind

    def changed(self, parameters=()):
        return functools.partial(change, bind(self, parameters))

    monkeypatch.setattr(Program, "bind", changed)


@pytest.mark.slow
def test_a_program_that_is_slower_than_its_replay_is_retired_for_good(auto, monkeypatch):
    def run_slowly(run, inputs, outputs=(), donated=()):
        time.sleep(0.5)
        return run(inputs, outputs, donated)

    with_programs(monkeypatch, run_slowly)
    steps(auto, 2)
    pyxc.sync(wait=True)
    steps(auto, 5)
    assert "faster than its program" in pyxc.metrics.report()
    executions = count("executions")
    graph_cache.forget_all()
    steps(auto, 3)
    pyxc.sync(wait=True)
    assert count("executions") == executions <= 3
    assert count("compiles") == 1


@pytest.mark.slow
def test_a_program_without_memory_gives_way_to_its_replay(auto, monkeypatch):
    def run_if_small(run, inputs, outputs=(), donated=()):
        if inputs[0].shape[0] > 20:
            raise MemoryError
        return run(inputs, outputs, donated)

    with_programs(monkeypatch, run_if_small)
    monkeypatch.setattr(program, "_MAX_COST_FOR_ONE_THREAD", 0)
    monkeypatch.setattr(races.Standing, "needs_race", False)
    for size in (3, 4, 5):
        steps(auto, 1, size)
    pyxc.sync(wait=True)
    for size in (30, 8, 30, 40):
        x = randn(size, size)
        # Here the program runs on another thread.
        result = (x.to(auto) @ x.to(auto)).tanh()
        pyxc.sync()
        assert_same(result, (x @ x).tanh())
    assert (count("replays"), count("executions")) == (6, 1)
