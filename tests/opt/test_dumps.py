"""What `pyxc.dump` gives, `pyxc-opt` reads and IREE compiles."""

import subprocess

import numpy as np
import pytest
import torch

import pyxc
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.executable import Executable, Instance, index_of
from pyxc.runtime.iree_compile import compiler_path
from pyxc.runtime.targets import TARGETS
from tests.opt.commands import pyxc_opt
from tools import models


def dumps_of_a_training_step(model, inputs, targets, device, *stages):
    model = model.to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    loss = models.classification_loss(model(inputs.to(device)), targets.to(device))
    loss.backward()
    stages = ("recorded", "optimized", *stages)
    dumps = {}

    # The device may end the step once the optimizer is done, so the dump is taken before that.
    def dump(*_):
        dumps.update({stage: pyxc.dump(loss, *model.parameters(), stage=stage) for stage in stages})

    optimizer.register_step_post_hook(dump)
    optimizer.step()
    return dumps


@pytest.fixture
def gpt_step(dev):
    torch.manual_seed(0)
    model = models.GPT(vocabulary=32, context=8, width=16, heads=2, layers=1)
    return dumps_of_a_training_step(model, *torch.randint(32, (2, 2, 8)), dev, "stablehlo")


@pytest.fixture
def cnn_step(dev):
    torch.manual_seed(0)
    images, labels = torch.randn(2, 3, 8, 8), torch.tensor([0, 2])
    return dumps_of_a_training_step(models.cnn(4, 3), images, labels, dev)


@pytest.mark.parametrize("step", ["gpt_step", "cnn_step"])
def test_pyxc_opt_takes_a_dump_to_the_next_stage(step, request):
    recorded, optimized, *_ = request.getfixturevalue(step).values()
    assert "_backward" in recorded
    assert "aten.sqrt" in recorded, "the optimizer's update is missing"
    assert pyxc_opt(stdin=recorded) == (0, recorded, "")
    assert pyxc_opt(stdin=optimized) == (0, optimized, "")
    assert pyxc_opt("-O", "--verify-each", stdin=recorded) == (0, optimized, "")


@pytest.mark.slow
def test_iree_compiles_a_gpts_training_step(gpt_step):
    status, stablehlo, err = pyxc_opt("-O", "--emit=stablehlo", stdin=gpt_step["recorded"])
    assert (status, stablehlo, err) == (0, gpt_step["stablehlo"], "")
    command = [
        compiler_path(),
        "-",
        "--iree-input-type=stablehlo",
        *TARGETS["cpu"].local_variant().flags,
    ]
    done = subprocess.run(command, input=stablehlo.encode(), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout


def test_an_emitted_vmfb_runs(tmp_path):
    text = "graph(%x: f32[3]) {\n  %y = mul %x, %x\n  return %y\n}"
    assert pyxc_opt("--emit=vmfb", "-o", tmp_path / "square.vmfb", stdin=text) == (0, "", "")
    program = Executable((tmp_path / "square.vmfb").read_bytes(), TARGETS["cpu"])
    result = Buffer((3,), np.dtype(np.float32))
    x = Buffer.copy_of(np.float32([1, -2, 3]))
    Instance(program, index_of({})).call(program.function(), [x], [result])
    assert result.array.tolist() == [1, 4, 9]
