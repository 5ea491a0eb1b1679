"""What `test_device.py` runs in a process of its own, since a process has one target."""

import sys
from unittest import mock

import pytest
import torch

import pyxc
from pyxc.runtime.gpus import cards
from pyxc.runtime.targets import TARGETS
from tests.capture.graphs.test_changing_sizes import check_random_program
from tests.helpers import CPU, assert_same, count, randn
from tests.models import training


def trains(dev):
    def sgd(parameters):
        optimizer = torch.optim.SGD(parameters, lr=0.5)
        return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    # AdamW would triple the compiler's work. `--target` runs the tests that use it.
    for task in training.TASKS:
        losses, compiles = training.train(task, dev, sgd, steps=4)
        assert losses == pytest.approx(training.train(task, CPU, sgd, steps=4)[0], rel=1e-3), task
        assert compiles[0] == compiles[-1], task
    assert count("replays") == count("compile_retries") == 0


def takes_any_size(dev):
    for seed in (0, 2):
        check_random_program(seed, dev, length=3, count=4)
    assert "compiled for any size" in pyxc.metrics.report()


def keeps_tensors_on_the_gpu(dev):
    x, weight = randn(8, 8), randn(8, 8, seed=1)
    ours, uploaded = x.to(dev), weight.to(dev)
    pyxc.metrics.reset()
    for _ in range(5):
        x, ours = (x @ weight).tanh(), (ours @ uploaded).tanh()
        pyxc.sync()
    assert (count("uploads"), count("downloads"), count("executions")) == (2, 0, 5)
    assert_same(ours, x)
    assert count("downloads") == 1
    with pytest.raises(IndexError):
        ours[torch.tensor([8]).to(dev)].cpu()


def has_one_target(dev):
    for change in (lambda: pyxc.device("cpu"), lambda: setattr(pyxc.config, "target", "cpu")):
        with pytest.raises(pyxc.PyxcError, match="a process has only one"):
            change()
    assert pyxc.device() == dev


def survives_a_full_memory(dev):
    kept = torch.ones(4).to(dev)
    gpu = TARGETS[pyxc.config.target].device()
    small = mock.patch.object(gpu, "card", gpu.card._replace(largest_buffer=4096))
    full = mock.patch.object(gpu._pool, "_allocate", side_effect=RuntimeError("RESOURCE_EXHAUSTED"))
    for limit, message in [(small, "addresses at most 4,096"), (full, "is out of memory")]:
        with limit, pytest.raises(MemoryError, match=message):
            kept.repeat(2048).cpu()
    assert (kept + 1).tolist() == [2] * 4


def falls_back_for_a_dtype_that_the_card_lacks(dev):
    choice = cards.chosen(TARGETS[pyxc.config.target].api)
    lesser = choice._replace(
        card=choice.card._replace(features=choice.card.features - {"shaderFloat64"})
    )
    pyxc.config.fallback, x = "allow", randn(5, dtype=torch.float64)
    with mock.patch.object(cards, "chosen", return_value=lesser):
        assert torch.equal((x.to(dev) / 3).cpu(), x / 3)
        assert_same(x.float().to(dev).sin() ** 1.5, x.float().sin() ** 1.5)
    fallbacks = [name for name in pyxc.metrics.counters() if "::" in name]
    assert fallbacks == ["aten::div"] * (pyxc.config.target == "vulkan")


if __name__ == "__main__":
    device = pyxc.device(sys.argv[1])
    pyxc.config.fallback = "error"
    assert pyxc.config.execution == "compiled"
    for name in sys.argv[2:]:
        globals()[name](device)
        print(name)
