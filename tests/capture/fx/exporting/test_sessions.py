"""Sessions of one module, their threads, and setting their state."""

import subprocess
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import pyxc
from pyxc.runtime import device, executable
from pyxc.runtime.binaries import bundled
from pyxc.runtime.modules import manifest as manifests
from tests.helpers import randn

INPUTS = [randn(32, 64, seed=seed).numpy() for seed in range(4)]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 64))
        self.register_buffer("hidden", torch.ones(32, 64))
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        self.hidden.copy_(self.mix(self.hidden + x))
        self.steps += 1
        return self.hidden * 2

    def looped(self, x):
        def step(turn, x):
            return turn + 1, self.mix(x)

        return torch.while_loop(lambda turn, _: turn < 3, step, (torch.tensor(0), x))[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    folder, model, args = tmp_path_factory.mktemp("module"), Recurrent(), (randn(32, 64),)
    models = {"forward": model, "looped": model.looped}
    pyxc.export(models, dict.fromkeys(models, args), folder)
    return folder


def test_a_session_has_its_own_state_and_loads_nothing(folder, monkeypatch):
    module = pyxc.load(folder)
    first = module(INPUTS[0])
    monkeypatch.setattr(executable.rt, "VmContext", None)
    session = module.session()
    assert np.array_equal(session(INPUTS[0]), first)
    session(INPUTS[1])
    assert (module.state()["steps"], session.state()["steps"]) == (1, 2)
    engine = weakref.ref(module._engine)
    del module
    assert engine() is None
    session.reset()
    assert np.array_equal(session(INPUTS[0]), first)


@pytest.mark.parametrize("threads", [1, None])
def test_sessions_run_at_once_and_agree_with_lone_runs(folder, monkeypatch, threads):
    module = pyxc.load(folder, threads=threads)

    def run(x):
        session = module.session()
        return [session.looped(session(x)) for _ in range(25)]

    alone = list(map(run, INPUTS))
    # No call starts its program until every thread is inside one.
    inside, listed = threading.Barrier(len(INPUTS), timeout=60), executable._listed
    monkeypatch.setattr(executable, "_listed", lambda given: (inside.wait(), listed(given))[1])
    with ThreadPoolExecutor(len(INPUTS)) as pool:
        assert np.array_equal(list(pool.map(run, INPUTS)), alone)


def test_a_program_writes_its_globals_only_at_load(folder):
    """Sessions share one context of IREE's, which is safe only for such a program."""
    program = folder / manifests.read(folder)["programs"][0]["file"]
    command = [bundled("iree-dump-module"), "--output=disassembly", program]
    functions = subprocess.check_output(command, text=True).split("vm.func ")
    assert [each[:7] for each in functions if "vm.global.store" in each] == ["@__init"]


def test_threads(folder, monkeypatch):
    counts, hal_module = set(), device.host().hal_module
    monkeypatch.setattr(device.host(), "hal_module", lambda n: counts.add(n) or hal_module(n))
    pyxc.load(folder, threads=1).session()(INPUTS[0])
    assert counts == {1}
    for bad in (0, -1, 1.5, "2"):
        with pytest.raises(pyxc.PyxcError, match="threads must be a positive integer"):
            pyxc.load(folder, threads=bad)


def test_state_moves_between_sessions_as_a_copy(folder):
    module = pyxc.load(folder)
    module(INPUTS[0])
    saved, other = module.state(), module.session()
    other.set_state(saved)
    saved["hidden"][...] = 0
    other.set_state({"steps": torch.tensor(7)})
    assert np.array_equal(other(INPUTS[1]), module(INPUTS[1]))
    assert other.state()["steps"] == 8


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"hiden": INPUTS[0]}, "there is no state 'hiden'; the state is ['hidden', 'steps']"),
        ({"hidden": INPUTS[0][0]}, "hidden must be float32[32, 64], but is float32[64]"),
        ({"hidden": np.ones((32, 64))}, "hidden must be float32[32, 64], but is float64[32, 64]"),
        ({"hidden": 1.0}, "hidden must be a numpy array or a DLPack object, not float"),
    ],
)
def test_state_that_does_not_fit_sets_nothing(folder, bad, message):
    module = pyxc.load(folder)
    with pytest.raises(pyxc.PyxcError) as caught:
        module.set_state({"steps": np.int64(5)} | bad)
    assert str(caught.value) == message
    assert module.state()["steps"] == 0


def test_an_entry_point_hides_a_method_of_its_name(exported):
    x, models = randn(2), {"session": torch.neg, "set_state": torch.abs}
    module = exported(models, dict.fromkeys(models, (x,)))
    for each in (module, type(module).session(module)):
        assert np.array_equal(each.session(x), -x)
        assert np.array_equal(each.set_state(x), x.abs())
