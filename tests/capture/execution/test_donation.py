"""Large caches and optimizer state are updated where they lie, and nothing else can tell."""

import copy
import itertools

import pytest
import torch

import pyxc
from pyxc.capture.core.storage import storage_of
from pyxc.capture.execution import scheduler
from pyxc.runtime.executable import Instance
from tests.capture.execution.test_interrupts import interrupted
from tests.helpers import assert_matches_cpu, assert_same, randn

SHAPE = (1, 2, 512, 64)
TOKEN = randn(1, 2, 1, 64)


def by_slice(cache, at, token):
    cache[:, :, at : at + 1] += token


def by_index_copy(cache, at, token):
    cache.index_copy_(2, torch.tensor([at]).to(cache.device), token)


def by_index_put(cache, at, token):
    cache[:, :, torch.tensor([at]).to(cache.device)] = token


def by_index_add(cache, at, token):
    cache.index_add_(2, torch.tensor([at]).to(cache.device), token)


@pytest.fixture(params=["replayed", "compiled"])
def device(request, compiled, monkeypatch):
    if request.param == "replayed":
        monkeypatch.setenv("PYXC_EXECUTION", "auto")
        monkeypatch.setattr(pyxc.compiler.background.Job, "may_start", lambda _: False)
    return compiled


def address(tensor):
    torch.pyxc.synchronize()
    return storage_of(tensor).node.buffer.block.address


def warm(cache, write=by_slice):
    """Returns a function that writes the next token and reads some back."""
    token, places = TOKEN.to(cache.device), itertools.count(3)

    def step():
        at = next(places)
        write(cache, at, token * at)
        return cache[:, :, at - 3 : at + 1].sum().item()

    for _ in range(3):
        step()
    return step


@pytest.mark.parametrize("write", [by_slice, by_index_copy, by_index_put])
def test_a_token_is_written_in_place(write, device):
    cache, expected = torch.zeros(SHAPE).to(device), torch.zeros(SHAPE)
    step, eager_step, first = warm(cache, write), warm(expected, write), address(cache)
    for _ in range(3):
        assert step() == pytest.approx(eager_step(), rel=1e-4)
        assert address(cache) == first
    assert_same(cache, expected)


@pytest.mark.parametrize("keep", [copy.deepcopy, lambda x: torch.empty_like(x).copy_(x)])
@pytest.mark.parametrize("is_pending", [False, True])
@pytest.mark.slow
def test_a_copy_keeps_the_old_contents(keep, is_pending, device):
    def program(device):
        cache = torch.zeros(SHAPE).to(device)
        step = warm(cache)
        if is_pending:
            by_slice(cache, 9, TOKEN.to(device))
        kept = keep(cache)
        cache[0, 0, 0, 0].item()
        return [step(), step(), kept, cache][2:]

    assert_matches_cpu(program, device)


def test_a_read_of_the_old_contents_comes_first(device):
    def program(device):
        cache, results = randn(*SHAPE).to(device), []
        for _ in range(4):
            old = cache[:, :, 4:6] * 1
            cache[:, :, 5] += 1
            results.append((old + cache[:, :, 4:6]).cpu())
        return results, cache

    assert_matches_cpu(program, device)


def test_a_failed_check_loses_nothing(device):
    cache, table, expected = torch.zeros(SHAPE).to(device), TOKEN[0].to(device), torch.zeros(SHAPE)

    def step(row, at):
        token = table.index_select(0, torch.tensor([row, 1]).to(device))
        by_index_add(cache, at, token[None])
        by_slice(cache, 7, TOKEN.to(device))
        torch.pyxc.synchronize()

    for row, at in [(0, 1), (0, 2), (0, 3), (5, 4), (0, 5), (0, 512), (0, 6)]:
        if row or at == 512:
            with pytest.raises(IndexError):
                step(row, at)
        else:
            step(row, at)
            by_index_add(expected, at, TOKEN)
            by_slice(expected, 7, TOKEN)
        assert_same(cache, expected)


def test_a_write_before_a_failed_check_is_done_once(device):
    cache, table = torch.zeros(SHAPE).to(device), torch.ones(2).to(device)

    def step(row):
        cache[:, :, 0] += 1
        return table[torch.tensor([row]).to(device)].item()

    assert [step(0) for _ in range(3)] == [1] * 3
    with pytest.raises(IndexError):
        step(2)
    assert cache[:, :, 0].cpu().unique().tolist() == [4]


def test_an_interrupted_write_is_done_once(device):
    cache = torch.zeros(SHAPE).to(device)
    for count, at in enumerate(itertools.count(0, 3), start=1):
        cache[:, :, 0] += 1
        error = interrupted(torch.pyxc.synchronize, at)
        assert cache[:, :, 0].cpu().unique().tolist() == [count]
        if error is None and count > 3:
            break
    assert count > 20


def test_a_handler_may_end_the_step_that_is_being_flushed(device, monkeypatch):
    cache, launch, calls = torch.zeros(SHAPE).to(device), scheduler._launch, itertools.count()

    def launch_after_a_handler(may_overlap):
        if next(calls) % 3 == 0:
            pyxc.sync()
        launch(may_overlap)

    monkeypatch.setattr(scheduler, "_launch", launch_after_a_handler)
    for _ in range(4):
        cache[:, :, 0] += 1
        pyxc.sync()
    assert cache[:, :, 0].cpu().unique().tolist() == [4]


def test_a_program_that_breaks_off_leaves_no_half_written_tensor(compiled, monkeypatch):
    cache = torch.zeros(SHAPE).to(compiled)
    step = warm(cache)
    monkeypatch.setattr(Instance, "call", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        step()
    with pytest.raises(pyxc.PyxcError, match="has no value"):
        cache.cpu()


def test_an_optimizer_updates_its_state_in_place_and_survives_a_bad_batch(compiled):
    def train(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Embedding(256, 128), torch.nn.Linear(128, 256))
        optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.1, momentum=0.9)

        def step(row):
            optimizer.zero_grad()
            loss = model(torch.tensor([row, 1, 2, 3]).to(device)).square().mean()
            loss.backward()
            optimizer.step()
            return loss.item()

        for row in range(3):
            step(row)
        state = [t for x in model.parameters() for t in (x, *optimizer.state[x].values())][:4]
        before = [address(each) for each in state if device == compiled]
        step(4)
        assert before == [address(each) for each in state if device == compiled]
        with pytest.raises(IndexError):
            step(256)
        step(5)
        return state

    assert_matches_cpu(train, compiled)


def test_a_jitted_step_may_write_large_state(compiled):
    cache, token = torch.zeros(SHAPE).to(compiled), TOKEN.to(compiled)
    step = pyxc.jit(lambda x: by_slice(cache, 3, x))
    for _ in range(3):
        step(token)
        by_slice(cache, 3, token)
    assert_same(cache[:, :, 3:4], TOKEN * 6)


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(SHAPE))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, at, token):
        self.keys.index_add_(2, at, token)
        self.count += 1
        return self.keys[:, :, :8].sum(2)


def test_an_export_updates_its_state_in_place(tmp_path):
    model = Cache()
    pyxc.export(model, (torch.tensor([0]), TOKEN), tmp_path / "cache.pyxc")
    module = pyxc.load(tmp_path / "cache.pyxc")
    keys = module._engine._state["keys"]
    for at in map(torch.tensor, [[3], [5], [512], [3]]):
        if at == 512:
            with pytest.raises((IndexError, RuntimeError), match="out of range"):
                module(at, TOKEN)
        else:
            assert_same(torch.from_numpy(module(at, TOKEN)), model(at, TOKEN))
    assert module._engine._state["keys"] is keys
    assert_same(torch.from_numpy(module.state()["keys"]), model.keys)
    for at in itertools.count():
        error = interrupted(lambda: module(torch.tensor([0]), TOKEN * 0 + 1), at)
        state = module.state()
        assert state["keys"][0, 0, 0, 0] == state["count"] - 3
        if error is None:
            break
