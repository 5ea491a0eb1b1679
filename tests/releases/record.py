"""Stores what a release writes and offers, for every later release to be tested against.

    git archive COMMIT pyxc | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release python tests/releases/record.py tests/releases/VERSION

Never change a folder once it is stored. Expected values come from PyTorch on the CPU, except for
random numbers, which are the release's own.
"""

import copy
import os
import runpy
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

import pyxc
from pyxc.ir.text import parse
from pyxc.opt.cli import main as pyxc_opt

STAGES = {
    "primitives": ["--lower-aten"],
    "optimized": ["-O"],
    "cpu": ["-O", "--target=cpu"],
    "vulkan": ["-O", "--target=vulkan"],
}


def program(image, filters, weight, table, rows):
    features = F.max_pool2d(F.conv2d(image, filters, padding=1).relu(), 2).flatten(1)
    scores = (features @ weight + F.embedding(rows, table)).softmax(-1)
    shifted = table * 2
    shifted[1:3, ::2] += scores[:, 1:3]
    return scores, shifted


def record_ir(folder):
    shapes = [(2, 1, 4, 4), (3, 1, 3, 3), (12, 4), (5, 4)]
    inputs = [*map(torch.randn, shapes), torch.tensor([4, 1])]
    results = program(*(each.to(pyxc.device()) for each in inputs))
    recorded = folder / "aten.pxir"
    recorded.write_text(pyxc.dump(*results, stage="recorded"))
    for stage, flags in STAGES.items():
        assert pyxc_opt([str(recorded), *flags, "-o", str(folder / f"{stage}.pxir")]) == 0
    by_shape = {tuple(each.shape): each for each in inputs}
    ordered = [by_shape[each.shape] for each in parse(recorded.read_text()).inputs]
    return {"inputs": ordered, "outputs": list(program(*inputs))}


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(5, 4), nn.Linear(4, 3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, rows, *, scale):
        scores = self.layer(self.table(rows)).softmax(-1) * scale
        self.total += scores.sum(0)
        return {"scores": scores, "total": self.total * 1}


def record_module(folder):
    model, rows, scale = Tally(), torch.tensor([4, 0, 2]), torch.tensor(1.5)
    shapes = {"rows": {0: torch.export.Dim("count", max=8)}, "scale": None}
    pyxc.export(
        model, (rows,), folder / "module.pyxc", kwargs={"scale": scale}, dynamic_shapes=shapes
    )
    (folder / "module.pyxc" / ".pyxc-lock").unlink(missing_ok=True)
    with torch.no_grad():
        return [(each, scale, model(each, scale=scale)) for each in (rows, rows[:1])]


def network():
    model = nn.Linear(3, 2)
    return model, torch.optim.AdamW(model.parameters(), lr=0.1)


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.arange(6.0).view(2, 3).to(model.weight.device)).square().mean().backward()
    optimizer.step()


def draws():
    device = pyxc.device()
    return [
        torch.rand(5, device=device).cpu(),
        torch.randint(1000, (5,), device=device).cpu(),
        torch.randn(5, device=device).cpu(),
        F.dropout(torch.ones(16, device=device)).cpu(),
        torch.randperm(6, device=device).cpu(),
    ]


def record_checkpoint(folder):
    model, optimizer = network()
    reference = copy.deepcopy((model, optimizer))
    model.to(pyxc.device())
    step(model, optimizer)
    torch.manual_seed(7)
    seeded = draws()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(saved | {"random": torch.pyxc.get_rng_state()}, folder / "checkpoint.pt")
    for _ in range(2):
        step(*reference)
    return {"seeded": seeded, "resumed": draws(), "trained": reference[0].state_dict()}


def main(folder):
    folder.mkdir()
    facts = runpy.run_path(str(Path(__file__).with_name("surface.py")))["facts"]()
    (folder / "surface.txt").write_text("".join(f"{each}\n" for each in sorted(facts)))
    torch.manual_seed(0)
    parts = {"ir": record_ir, "module": record_module, "checkpoint": record_checkpoint}
    torch.save({name: each(folder) for name, each in parts.items()}, folder / "expected.pt")
    print(f"Recorded {Path(pyxc.__file__).parent} in {folder}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(PYXC_CACHE_DIR=cache, PYXC_EXECUTION="compiled")
        main(Path(sys.argv[1]))
