"""What `test_counts.py` runs on the CUDA stand-in, whose log tells what the driver was asked."""

import os
import sys
from collections import Counter
from pathlib import Path

import torch
from torch import nn

import pyxc
from tests.helpers import randn
from tools import models


def calls_in(step):
    log = Path(os.environ["CUDA_STANDIN_LOG"])
    torch.pyxc.synchronize()
    start = len(log.read_text())
    step()
    torch.pyxc.synchronize()
    return Counter(line.split()[0] for line in log.read_text()[start:].splitlines())


def takes_steady_steps(dev):
    model = models.GPT(vocabulary=32, context=16, width=16, heads=2, layers=1).to(dev)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        inputs, targets = (each.to(dev) for each in torch.randint(32, (2, 4, 16)))
        loss = models.classification_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    *_, steady = (calls_in(step) for _ in range(8))
    assert steady["launch"] > 20
    assert steady["wait"] <= 3, steady
    assert steady["allocate"] == steady["free"] == 0, steady


def lays_out_weights_once(dev):
    layer = nn.Linear(32, 32, bias=False).to(dev)

    @torch.no_grad()
    def step():
        with torch.autocast("pyxc"):
            layer(randn(16, 32).bfloat16().to(dev)).cpu()

    *_, steady = (calls_in(step) for _ in range(4))
    assert (steady["launch"], steady["allocate"]) == (1, 0), steady


def follows_tf32(dev):
    x, identity = torch.full((32, 32), 1 + 2**-12).to(dev), torch.eye(32).to(dev)
    for multiply in (torch.mm, pyxc.jit(torch.mm), torch.compile(torch.mm, backend="pyxc")):
        results = []
        for precision in ("highest", "high", "highest") * 2:
            torch.set_float32_matmul_precision(precision)
            results.append(multiply(x, identity))
        assert [each[0, 0].item() for each in results] == [1 + 2**-12, 1, 1 + 2**-12] * 2


if __name__ == "__main__":
    pyxc.config.fallback = "error"
    globals()[sys.argv[1]](pyxc.device("cuda"))
    print(sys.argv[1])
