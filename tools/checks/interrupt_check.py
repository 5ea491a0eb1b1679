"""Interrupts a training loop at random moments, and checks the device after each interrupt.

    PYXC_EXECUTION=compiled python -m tools.checks.interrupt_check [--count 3000] [--seed 0]

The signal's handler raises each of several exceptions in turn. None may be lost or changed, and
none may abort the process.
"""

import argparse
import contextlib
import copy
import gc
import itertools
import random
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

import pyxc

EXCEPTIONS = (KeyboardInterrupt, TimeoutError, SystemExit, RuntimeError, ValueError)
LONGEST_WAIT_SECONDS = 0.012


class Loop:
    """Training steps, which overlap with recording, and then an evaluation with bound weights."""

    def __init__(self, device: torch.device) -> None:
        torch.manual_seed(0)
        layers = nn.Embedding(50, 256), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 4)
        self.model = nn.Sequential(*layers).to(device)
        self.model[0].weight.register_hook(lambda grad: grad * 0.5)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3, momentum=0.5)
        self.tokens = torch.randint(50, (128,))
        self.turns = torch.zeros(2, dtype=torch.int64).to(device)
        self.begun = self.done = 0

    def loss_of(self, model: nn.Module) -> torch.Tensor:
        return model(self.tokens.to(model[0].weight.device)).square().mean()

    def turn(self) -> None:
        for _ in range(2):
            self.optimizer.zero_grad()
            self.begun += 1
            self.turns[1] += 1
            self.done += 1
            self.loss_of(self.model).backward()
            self.optimizer.step()
        self.optimizer.zero_grad()
        with torch.no_grad():
            for _ in range(2):
                self.loss_of(self.model).item()

    def check(self, other_thread: ThreadPoolExecutor) -> None:
        assert gc.isenabled(), "the garbage collector was left off"
        # An interrupt can leave PyTorch's own `no_grad` on, whatever the device.
        torch.set_grad_enabled(True)
        # Half a step is a new graph each time, which is not worth a compile.
        with _replaying():
            zero, count = other_thread.submit(self.turns.tolist).result(timeout=60)
        assert zero == 0, f"an element that is never written holds {zero}"
        assert self.done <= count <= self.begun, f"{count} is not in {self.done}..{self.begun}"
        self.begun = self.done = count
        self.optimizer.zero_grad()
        twin = copy.deepcopy(self.model).cpu()
        assert all(0.01 < each.abs().mean() < 1 for each in twin.parameters()), "a weight is lost"
        losses = [self.loss_of(model) for model in (self.model, twin)]
        for loss in losses:
            loss.backward()
        torch.testing.assert_close(losses[0].cpu(), losses[1])
        torch.testing.assert_close(self.model[1].weight.grad.cpu(), twin[1].weight.grad)


@contextlib.contextmanager
def _replaying() -> Iterator[None]:
    mode, pyxc.config.execution = pyxc.config.execution, "auto"
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
    pyxc.config.execution = mode


def interrupt(loop: Loop, error: BaseException, seconds: float) -> BaseException | None:
    """What reaches the loop's caller. An exception's traceback lives on, as in a notebook."""
    is_raised = False

    def handler(number: int, frame: object) -> None:
        nonlocal is_raised
        is_raised = True
        raise error

    signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while not is_raised:
            loop.turn()
    except BaseException as caught:
        if not is_raised:
            raise
        return caught
    return None


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    loop, draws, faults = Loop(pyxc.device()), random.Random(options.seed), 0
    with ThreadPoolExecutor(1) as other_thread:
        for _ in range(3):
            loop.turn()
            loop.check(other_thread)
        for kind in itertools.islice(itertools.cycle(EXCEPTIONS), options.count):
            error = kind("from the handler")
            caught = interrupt(loop, error, draws.uniform(1e-5, LONGEST_WAIT_SECONDS))
            if caught is not error:
                faults += 1
                print(f"{error!r} arrived as {caught!r}, raised at:", file=sys.stderr)
                sys.excepthook(kind, error, error.__traceback__)
            loop.check(other_thread)
    counters = pyxc.metrics.counters()
    runs = f"{counters.get('executions', 0)} compiled runs, {counters.get('replays', 0)} replays"
    print(f"{options.count} interrupts, {faults} lost or changed; {runs}")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
