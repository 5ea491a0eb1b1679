"""Uses the extensions of `plugin.py` on the device, under `torch.compile` and in an export."""

import tempfile
from pathlib import Path

import torch
from plugin import soft_cap, swiglu

import pyxc


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(16, 64)

    def forward(self, x):
        return soft_cap(swiglu(self.up(x)), 2.0).exp().abs()


def show(name, got, want):
    torch.testing.assert_close(got, want)
    print(f"{name}: within {(got - want).abs().max():.1e} of PyTorch")


@torch.no_grad()
def main():
    pyxc.config.execution, pyxc.config.fallback = "compiled", "error"
    model, x = Block(), torch.randn(8, 16)
    want = model(x)
    show("torch.compile", torch.compile(model, backend="pyxc")(x), want)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "block.pyxc")
        pyxc.export(model, (x,), path, dynamic_shapes=({0: torch.export.Dim("batch")},))
        show("pyxc.export", torch.from_numpy(pyxc.load(path)(x[:3].numpy())), want[:3])

    dev = pyxc.device()
    got = model.to(dev)(x.to(dev))
    print(pyxc.dump(got))
    show("the device", got.cpu(), want)


if __name__ == "__main__":
    main()
