import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import pyxc
from pyxc.lower import pipeline
from pyxc.runtime import executable, iree_compile
from tests.helpers import CPU, assert_matches_cpu, assert_same, count, randn

MISUSES = {
    "shapes": lambda x: x + x.t(),
    "contraction": lambda x: x @ x,
    "mixed matmul": lambda x: x @ x.t().double(),
    "mixed convolution": lambda x: F.conv1d(x, x[None].half()),
    "integer softmax": lambda x: x.long().softmax(0),
    "float index": lambda x: x[x[0]],
    "axis": lambda x: x.sum(2),
    "view": lambda x: x.t().view(-1),
    "select": lambda x: x[5],
    "host index": lambda x: (x[torch.tensor([1])], x[torch.tensor([2])]),
    "narrowing in place": lambda x: x.long().add_(0.5),
    "growing in place": lambda x: x[0].add_(x),
    "write to an expanded tensor": lambda x: x[:1].expand(2, 3).add_(1),
    "upload to an expanded tensor": lambda x: x[:1].expand(2, 3).copy_(torch.ones(2, 3)),
    "upload of another shape": lambda x: x.copy_(torch.ones(4)),
    "overlap": lambda x: (x[0, :2].add_(x[1, 1:]), x[0, :2].add_(x[0, 1:])),
    "overflow": lambda x: (x.char().fill_(127), x.char().fill_(128)),
    "half overflow": lambda x: (
        x.half().masked_fill(x > 0, -9.0),
        x.half().masked_fill(x > 0, -1e9),
    ),
    "bool subtraction": lambda x: (x > 0) - (x > 0),
    "negative size": lambda x: x.new_empty(-1),
    "item of many": lambda x: x.item(),
    "outside the storage": lambda x: x.as_strided([7], [1]),
}


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_raises_pytorchs_error_at_the_call(name, dev):
    with pytest.raises((RuntimeError, IndexError, TypeError, ValueError)) as on_cpu:
        MISUSES[name](randn(2, 3).to(CPU))
    with pytest.raises(on_cpu.type) as on_device:
        MISUSES[name](randn(2, 3).to(dev))
    assert on_device.type is on_cpu.type
    assert count("host_reads") == 0


@pytest.mark.parametrize(
    "mix",
    [
        lambda x, host: x + host,
        lambda x, host: host @ x,
        lambda x, host: torch.cat([x, host]),
        lambda x, host: host[0].add_(x[0]),
        lambda x, host: torch.atan2(x, host),
        lambda x, host: x + host.to("meta"),
    ],
)
def test_mixing_devices_raises(mix, dev):
    with pytest.raises(RuntimeError, match="device"):
        mix(torch.ones(3, device=dev), torch.ones(3))


BAD_INDICES = {
    "embedding": (IndexError, lambda x, i: F.embedding(i, x)),
    "index": (IndexError, lambda x, i: x[i]),
    "index_put": (IndexError, lambda x, i: x.index_put_([i], x[0].clone())),
    "gather": (RuntimeError, lambda x, i: x.gather(0, i[:, None])),
    "scatter_add": (RuntimeError, lambda x, i: x.scatter_add_(0, i[:, None], x.clone())),
    "cross_entropy": (IndexError, lambda x, i: F.cross_entropy(x[:2], i)),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_an_index_out_of_range_raises_and_reaches_no_memory(name, each_mode):
    error, use = BAD_INDICES[name]
    x = randn(4, 3).to(each_mode)
    for bad in (4, -5, 2**31, 2**40, -(2**62)):
        result = use(x, torch.tensor([1, bad]).to(each_mode))
        with pytest.raises(error, match="out of"):
            result.cpu()
        assert_same(x, randn(4, 3))


def test_a_check_runs_even_if_its_result_is_dropped(dev):
    torch.ones(3, device=dev)[torch.tensor([3]).to(dev)]
    with pytest.raises(IndexError):
        pyxc.sync(wait=True)
    pyxc.sync()


def test_a_bad_batch_leaves_the_weights_as_they_were(compiled):
    table = torch.nn.Embedding(4, 2).to(compiled)
    before = table.weight.detach().cpu()
    optimizer = torch.optim.SGD(table.parameters(), lr=1.0)

    def step(row):
        optimizer.zero_grad()
        table(torch.tensor([row]).to(compiled)).sum().backward()
        optimizer.step()
        pyxc.sync(wait=True)

    with pytest.raises(IndexError):
        step(10**9)
    assert_same(table.weight, before)
    step(1)
    assert_same(table.weight, before - torch.tensor([[0], [1], [0], [0]]))


def train_skipping_bad_batches(device, batches):
    """No step is synced, so each update is still pending when the next batch is checked."""
    torch.manual_seed(0)
    table = torch.nn.Embedding(4, 2).to(device).double()
    optimizer = torch.optim.SGD(table.parameters(), lr=0.1, momentum=0.9)
    for batch in batches:
        with contextlib.suppress(IndexError):
            optimizer.zero_grad()
            loss = table(torch.tensor(batch).to(device)).sum()
            loss.backward()
            optimizer.step()
            if 9 in batch:
                loss.item()
    return table.weight


@pytest.mark.parametrize("batches", [[[0], [1], [9, 1], [2]], [[1, 9], [0], [0]]])
def test_a_bad_batch_undoes_its_own_step_and_no_other(batches, dev):
    assert_matches_cpu(lambda device: train_skipping_bad_batches(device, batches), dev)


def test_a_failed_check_undoes_later_uploads_and_keeps_unrelated_results(dev):
    x = torch.ones(3).to(dev)
    x.add_(1)[torch.tensor([3]).to(dev)]
    unrelated = x * 2
    x.copy_(torch.zeros(3))
    with pytest.raises(IndexError):
        pyxc.sync()
    assert (x.tolist(), unrelated.tolist()) == ([2, 2, 2], [4, 4, 4])


def test_a_failed_check_is_raised_in_the_thread_that_recorded_it(dev):
    x, other = torch.ones(3).to(dev), torch.ones(3).to(dev)
    picked = x[torch.tensor([3]).to(dev)]
    with ThreadPoolExecutor() as pool:
        innocent = pool.submit(lambda: other.add_(1)[torch.tensor([0]).to(dev)].item())
    assert innocent.result() == 2
    with pytest.raises(IndexError):
        picked.item()


@pytest.fixture
def fake_compiler(monkeypatch, tmp_path):
    def install(script):
        path = tmp_path / "iree-compile"
        path.write_text(f"#!/bin/sh\n{script}\n".replace("REAL", iree_compile.compiler_path()))
        path.chmod(0o755)
        monkeypatch.setattr(iree_compile, "compiler_path", lambda: str(path))

    return install


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo no luck >&2; exit 3", "no luck"),
        ("kill -SEGV $$", "-11"),
        ("exec sleep 9", "TIMEOUT"),
    ],
)
def test_a_compiler_failure_names_a_reproducer_and_loses_nothing(
    script, cause, compiled, fake_compiler, monkeypatch
):
    monkeypatch.setenv("PYXC_COMPILE_TIMEOUT", "1")
    untouched, updated = torch.ones(2).to(compiled), torch.ones(2).to(compiled)
    fresh = updated.add_(1).tanh()
    fake_compiler(script)
    with pytest.raises(pyxc.PyxcError, match=cause) as raised:
        pyxc.sync()
    reproducer = Path(re.search(r"saved at (.*)", str(raised.value))[1]).read_text()
    assert reproducer.startswith("// iree-compile ")
    assert "math.exp" in reproducer
    assert_same(
        [untouched, updated, fresh], [torch.ones(2), *[torch.full([2], v) for v in (2.0, 0.964028)]]
    )


def test_a_graph_that_failed_is_not_compiled_again(compiled, fake_compiler):
    fake_compiler("exit 1")
    x = torch.ones(2).to(compiled)
    for _ in range(3):
        x += 1
        with pytest.raises(pyxc.PyxcError, match="reproducer"):
            pyxc.sync()
    assert (count("compiles"), x.tolist()) == (len(pipeline.backends_for("cpu")), [4, 4])


def test_a_fallback_is_tried_and_counted(compiled, fake_compiler, tmp_path):
    fake_compiler(
        f'if [ -e {tmp_path}/tried ]; then exec REAL "$@"; fi; touch {tmp_path}/tried; exit 1'
    )
    with pytest.warns(UserWarning, match="plain StableHLO"):
        assert (torch.ones(2).to(compiled) + 1).tolist() == [2, 2]
    assert (count("compiles"), count("compile_retries")) == (2, 1)


def test_a_step_that_cannot_run_is_undone(dev, monkeypatch):
    updated = torch.ones(11).to(dev)
    fresh = updated.add_(1) * 3
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "optimize", len)
        with pytest.raises(TypeError):
            pyxc.sync()
    assert (updated * 2).tolist() == [2] * 11
    for use in (fresh.cpu, fresh.exp):
        with pytest.raises(pyxc.PyxcError, match="has no value"):
            use()


def test_an_interrupt_leaves_the_step_pending(dev, monkeypatch):
    def interrupt(graph):
        raise KeyboardInterrupt

    x = torch.ones(13).to(dev).add_(1)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "optimize", interrupt)
        with pytest.raises(KeyboardInterrupt):
            pyxc.sync()
    assert x.tolist() == [2] * 13


def test_a_program_that_does_not_load_loses_nothing(compiled, monkeypatch):
    monkeypatch.setattr(executable.rt, "VmContext", lambda *_: [][0])
    x = torch.ones(2).to(compiled).add_(1)
    with pytest.raises(pyxc.PyxcError, match="could not load"):
        pyxc.sync()
    assert x.tolist() == [2, 2]
