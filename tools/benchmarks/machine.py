"""The benchmark's two small measurements: the machine's peak, and the cost of recording an op."""

import gc
import statistics
import timeit
from collections.abc import Callable

import torch

import pyxc


def peak_flops() -> float:
    """The best of many large products, by PyTorch or by pyxc."""
    pyxc.config.execution = "compiled"
    size, device = 1152, pyxc.device()
    x = torch.randn(size, size)
    ours, weight = x.to(device), torch.nn.Parameter(x.to(device), requires_grad=False)

    def on_device() -> None:
        product = ours @ weight
        pyxc.sync(wait=True)
        del product

    best = min(min(timeit.repeat(f, number=1, repeat=60)) for f in (lambda: x @ x, on_device))
    return 2 * size**3 / best


def recording_cost() -> str:
    """The whole of a call on small tensors, PyTorch's own dispatch included."""
    pyxc.config.execution = "compiled"

    def calls_on(device: torch.device) -> Callable[[], object]:
        x, y = torch.randn(2, 8, 8).unbind()
        x, y = x.to(device), y.to(device)
        return lambda: ((x @ y + x).relu() * 0.5).softmax(1).sum(0)

    functions, ops, turns = [calls_on(torch.device("cpu")), calls_on(pyxc.device())], 6, 200
    rounds = []
    for _ in range(50):
        rounds.append([timeit.timeit(f, gc.enable, number=turns) for f in functions])
        pyxc.sync()
    eager, ours = (statistics.median(each) / (ops * turns) for each in zip(*rounds, strict=True))
    return f"Recording an op takes {ours * 1e6:.1f} µs. Eager runs it in {eager * 1e6:.1f} µs."
