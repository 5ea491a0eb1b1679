"""What `test_lightning.py` runs, in a process of its own where it starts further ones."""

import json
import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import pyxc.integrations.lightning  # noqa: F401


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 1))
        self.losses, self.seen = [], set()

    def training_step(self, batch, _):
        self.seen.add(str((y := self.layers(batch[0])).dtype) + y.device.type)
        self.losses.append((loss := nn.functional.mse_loss(y.float(), batch[1])).item())
        return loss

    def validation_step(self, batch, number):
        self.log("error", self.training_step(batch, number), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.05)


def batches():
    x = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
    return DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), 4)


def trainer(accelerator, epochs, **options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    return lightning.Trainer(
        accelerator=accelerator, max_epochs=epochs, enable_checkpointing=False, **quiet, **options
    )


if __name__ == "__main__":
    model, fitter = Regression(), trainer(sys.argv[1], 2, devices=2)
    fitter.fit(model, batches(), batches())
    if fitter.is_global_zero:
        print(json.dumps([*model.seen, *model.losses, fitter.callback_metrics["error"].item()]))
