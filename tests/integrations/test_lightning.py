"""Lightning's `Trainer` and `Fabric` on the device, against the CPU."""

import json

import lightning
import pytest
import torch

from tests.helpers import assert_same, run_python
from tests.integrations import lightning_jobs as jobs

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")


@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"),
    [("32-true", torch.float32, 1e-5), ("bf16-mixed", torch.bfloat16, 3e-2)],
)
def test_a_trainer_fits_validates_and_resumes(auto, tmp_path, precision, dtype, tolerance):
    def losses(accelerator):
        first, second, path = jobs.Regression(), jobs.Regression(), tmp_path / accelerator
        (trainer := jobs.trainer(accelerator, 2, precision=precision)).fit(
            first, jobs.batches(), jobs.batches()
        )
        trainer.save_checkpoint(path)
        trainer = jobs.trainer(accelerator, 3, precision=precision)
        trainer.fit(second, jobs.batches(), ckpt_path=path)
        (metrics,) = trainer.validate(second, jobs.batches(), verbose=False)
        assert first.seen == second.seen == {f"{dtype}{accelerator}"}
        return [*first.losses, *second.losses, metrics["error"]]

    assert losses("pyxc") == pytest.approx(losses("cpu"), rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_fabric_trains_and_loads(auto, tmp_path, precision):
    fabric = lightning.Fabric(accelerator="pyxc", precision=precision)
    model, plain = jobs.Regression().layers, jobs.Regression().layers
    wrapped, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    x, y = next(iter(fabric.setup_dataloaders(jobs.batches())))
    fabric.backward((wrapped(x) - y).square().mean() / 100)
    optimizer.step()
    fabric.save(tmp_path / "saved", {"model": wrapped})
    ((plain(x.cpu()) - y.cpu()).square().mean() / 100).backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    assert x.device == model[0].weight.device == auto
    assert_same(fabric.load(tmp_path / "saved")["model"]["0.weight"], plain[0].weight.detach())


@pytest.mark.slow
def test_two_processes_train_as_on_the_cpu():
    (ours, *got), (_, *wanted) = (
        json.loads(run_python("-m", jobs.__name__, each).splitlines()[-1])
        for each in ("pyxc", "cpu")
    )
    assert ours == "torch.float32pyxc"
    assert got == pytest.approx(wanted, rel=1e-4)


@pytest.mark.slow
def test_a_registered_device_needs_no_import():
    fabric = "print(lightning.Fabric(accelerator='pyxc').device)"
    assert run_python("-c", f"import pyxc; pyxc.device(); import lightning; {fabric}") == "pyxc:0\n"
