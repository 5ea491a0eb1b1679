"""The device and exported modules on each GPU target that runs here."""

import numpy as np
import pytest
import torch
from torch import nn

import pyxc
from pyxc.runtime import executable
from pyxc.runtime.targets import TARGETS
from tests.helpers import as_tensors, assert_same, count, randn, run_python
from tools.checks.gpu import check

CHECKS = [
    "keeps_tensors_on_the_gpu",
    "has_one_target",
    "survives_a_full_memory",
    "falls_back_for_a_dtype_that_the_card_lacks",
]


@pytest.mark.parametrize(
    "checks",
    [["trains"], ["takes_any_size"], CHECKS],
    ids=["training", "sizes", "memory and dtypes"],
)
@pytest.mark.slow
def test_the_device(gpu, checks):
    assert run_python("-m", "tests.gpus.on_a_gpu", gpu, *checks).split() == checks


def test_a_lost_device_is_not_blamed_on_the_program(gpu):
    with pytest.raises(pyxc.PyxcError, match="the driver has lost"):  # noqa: SIM117
        with TARGETS[gpu].device().turn(), executable._loading():
            raise RuntimeError("DATA_LOSS; VK_ERROR_DEVICE_LOST")


@pytest.mark.slow
def test_an_exported_module_keeps_its_state_on_the_gpu(gpu, tmp_path):
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Softmax(1)).requires_grad_(False)
    sizes = ({0: torch.export.Dim("batch", min=2)},)
    pyxc.export(model, (randn(3, 4),), tmp_path, dynamic_shapes=sizes, targets=[gpu])
    module = pyxc.load(tmp_path)
    pyxc.metrics.reset()
    for batch in (2, 1500):
        assert_same(as_tensors(module(randn(batch, 4))), model(randn(batch, 4)))
    assert (count("uploads"), count("downloads")) == (2 + 3, 2)
    assert_same(as_tensors(module.state()["1.running_mean"]), model[1].running_mean)


@pytest.mark.slow
def test_the_gpu_check_finds_a_wrong_result(gpu, tmp_path, capsys):
    assert check.main(["build", str(tmp_path), "mlp_training", "--targets", gpu]) == 0
    command = ["run", str(tmp_path), "--target", gpu, "--seconds", "0.001"]
    assert not check.main(command)
    data = dict(np.load(path := tmp_path / "mlp_training/data.npz"))
    np.savez(path, **data | {"result2": data["result1"]})
    assert check.main(command)
    assert "| mlp_training | WRONG: results [2] |" in capsys.readouterr().out


@pytest.mark.slow
def test_sessions_on_the_gpu_keep_their_state_apart(gpu, tmp_path):
    total, ones = torch.zeros(3), torch.ones(3)
    pyxc.export(lambda x: total.add_(x) * 1, (ones,), tmp_path, targets=[gpu])
    module = pyxc.load(tmp_path)
    module(ones)
    session = module.session()
    assert (session(ones)[0], module(ones)[0]) == (1, 2)
    session.set_state(module.state())
    assert (session(ones)[0], module.state()["total"][0]) == (3, 2)


def test_an_exported_module_may_have_an_empty_result(gpu, tmp_path):
    def write(x, empty):
        return empty.copy_(x)

    arguments = randn(7, 1), randn(7, 0)
    pyxc.export(write, arguments, tmp_path, targets=[gpu], check=False)
    assert pyxc.load(tmp_path)(*(each.numpy() for each in arguments)).shape == (7, 0)
