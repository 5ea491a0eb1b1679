"""Times DDP and FSDP on the device against the same on CPU tensors, and DDP over a slow link.

    python -m tools.benchmarks.distributed [--ranks N] [--rounds N] [--rates RATE...] [WORKLOAD...]

The ranks divide the cores, and each has a whole batch. The sides take turns, and their first losses
must agree. The link joins two network namespaces, with a rank in each, and so needs root.
"""

import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from tools import benchmark_options, models
from tools.benchmarks import report
from tools.benchmarks.fixed_shapes import (
    MAX_CALLS,
    MIN_CALLS,
    SECONDS_PER_ROUND,
    SETTLE_SECONDS,
    TOLERANCE,
    WARM_UP_CALLS,
)
from tools.benchmarks.workloads import WORKLOADS, Step
from tools.hosts import INTERFACE, Host, NoNamespaces, two_hosts

# About one of the GPT's blocks. DDP's default would put nearly all of each model in one bucket.
BUCKET_MB = 3

Results = dict[str, dict[str, Any]]


def ddp(model: nn.Module) -> nn.Module:
    return DistributedDataParallel(model, bucket_cap_mb=BUCKET_MB)


def compiled(model: nn.Module) -> Any:
    return torch.compile(ddp(model), backend="pyxc")


def overlapped(model: nn.Module) -> nn.Module:
    model = ddp(model)
    model.register_comm_hook(None, allreduce_hook)
    return model


def fsdp(model: nn.Module) -> nn.Module:
    """Each of a GPT's blocks is gathered by itself, and the rest of a model as one."""
    mesh = init_device_mesh(next(model.parameters()).device.type, (dist.get_world_size(),))
    for each in [*getattr(model, "blocks", ()), model]:
        fully_shard(each, mesh=mesh)
    return model


class Side(NamedTuple):
    device: str
    divide: Callable[[nn.Module], Any]


# `report` compares with the one that is called `eager`.
DDP = {
    "eager": Side("cpu", ddp),
    "lazy": Side("pyxc", ddp),
    "on_device": Side("pyxc", compiled),
}
FSDP = {"eager": Side("cpu", fsdp), "lazy": Side("pyxc", fsdp)}
LINK = {"eager": DDP["eager"], "lazy": DDP["lazy"], "overlapped": Side("pyxc", overlapped)}


def join(device: str, folder: str, meeting: str, rank: int, ranks: int, host: Host | None) -> None:
    os.environ.update(PYXC_CACHE_DIR=folder, PYXC_EXECUTION="compiled", PYXC_FALLBACK="error")
    warnings.simplefilter("ignore")
    torch.set_num_threads(max(1, torch.get_num_threads() // ranks))
    if host:
        host.enter()
        os.environ["GLOO_SOCKET_IFNAME"] = INTERFACE
    if device == "pyxc":
        import pyxc

        pyxc.device()
    backend = "pyxc" if device == "pyxc" else "gloo"
    dist.init_process_group(backend, meeting, rank=rank, world_size=ranks)


@functools.cache
def step_of(name: str, side: Side) -> Step:
    torch.manual_seed(0)
    model = side.divide(WORKLOADS[name].make_model().to(side.device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    torch.manual_seed(dist.get_rank())
    batches = itertools.cycle([WORKLOADS[name].make_batch() for _ in range(8)])

    def step() -> torch.Tensor:
        inputs, targets = (each.to(side.device) for each in next(batches))
        loss = models.classification_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().cpu()

    return step


def forget_models() -> None:
    step_of.cache_clear()


def compiles() -> int:
    return sys.modules["pyxc"].metrics.counters()["compiles"] if "pyxc" in sys.modules else 0


def take_steps(name: str, side: Side, calls: int) -> tuple[list[float], list[float]]:
    """The seconds and the loss of each."""
    step, seconds, losses = step_of(name, side), [], []
    for _ in range(calls):
        start = time.perf_counter()
        losses.append(step().item())
        seconds.append(time.perf_counter() - start)
    return seconds, losses


class Job:
    """A process for each rank of each device, since loading pyxc would slow the CPU's side."""

    def __init__(self, folder: str, hosts: Sequence[Host | None]) -> None:
        context, meetings = multiprocessing.get_context("spawn"), tempfile.mkdtemp(dir=folder)
        self.processes: dict[str, list[ProcessPoolExecutor]] = {"cpu": [], "pyxc": []}
        for device, (rank, host) in itertools.product(self.processes, enumerate(hosts)):
            settings = (device, folder, Path(meetings, device).as_uri(), rank, len(hosts), host)
            self.processes[device].append(ProcessPoolExecutor(1, context, join, settings))

    def ask(self, device: str, function: Callable[..., Any], *args: Any) -> list[Any]:
        answers = [each.submit(function, *args) for each in self.processes[device]]
        # A rank that has raised leaves the others waiting for it.
        for each in as_completed(answers):
            each.result()
        return [each.result() for each in answers]

    def run(self, name: str, side: Side, calls: int) -> tuple[list[float], list[float]]:
        time.sleep(SETTLE_SECONDS)
        return self.ask(side.device, take_steps, name, side, calls)[0]

    def measure(self, name: str, sides: dict[str, Side], rounds: int) -> Results:
        print(f"Running {name}: {', '.join(sides)}", file=sys.stderr)
        first = {key: self.run(name, side, WARM_UP_CALLS) for key, side in sides.items()}
        seconds, wanted = first["eager"]
        for key, (_, losses) in first.items():
            if not np.allclose(losses, wanted, rtol=TOLERANCE, atol=0):
                raise SystemExit(f"{name}: {key} has the losses {losses}, and the CPU {wanted}")
        calls = min(max(round(SECONDS_PER_ROUND / min(seconds)), MIN_CALLS), MAX_CALLS)
        results: Results = {key: {"rounds": []} for key in sides}
        before = self.ask("pyxc", compiles)
        for _, (key, side) in itertools.product(range(rounds), sides.items()):
            results[key]["rounds"].append(statistics.median(self.run(name, side, calls)[0]))
        if self.ask("pyxc", compiles) != before:
            raise SystemExit(f"{name}: a graph compiled after call {WARM_UP_CALLS}")
        for device in self.processes:
            self.ask(device, forget_models)
        return results


@contextlib.contextmanager
def started(folder: str, hosts: Sequence[Host | None]) -> Iterator[Job]:
    try:
        yield Job(folder, hosts)
    finally:
        for process in multiprocessing.active_children():
            process.kill()


def speeds(name: str, results: Results, ranks: int) -> list[str]:
    examples = ranks * len(WORKLOADS[name].make_batch()[0])
    rates = {side: examples / statistics.median(each["rounds"]) for side, each in results.items()}
    others = [side for side in results if side != "eager"]
    cells = [f"{rates[side]:,.0f} ({report.speed_up(results, side)})" for side in others]
    return [f"{rates['eager']:,.0f}", *cells]


def over_loopback(folder: str, names: list[str], rounds: int, ranks: int) -> None:
    with started(folder, [None] * ranks) as job:
        for title, sides in {"DDP": DDP, "FSDP": FSDP}.items():
            rows = [
                [WORKLOADS[name].title, *speeds(name, job.measure(name, sides, rounds), ranks)]
                for name in names
            ]
            titles = [report.TITLES.get(side, "CPU") for side in sides]
            report.print_table([f"{title}: examples a second (speed-up)", *titles], rows)


def over_a_link(folder: str, name: str, rounds: int, rates: list[str]) -> None:
    rows = []
    with two_hosts() as hosts, started(folder, hosts) as job:
        for rate in rates:
            for host in hosts:
                host.limit_rate(rate)
            results = job.measure(name, LINK, rounds)
            gain = report.speed_up(results | {"eager": results["lazy"]}, "overlapped")
            rows.append([rate, *speeds(name, results, len(hosts)), gain])
    title = f"{WORKLOADS[name].title.partition(':')[0]} over a link: examples a second (speed-up)"
    report.print_table([title, "CPU", "pyxc", "pyxc, overlapped", "Gain from overlap"], rows)


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="over loopback")
    parser.add_argument(
        "--rates",
        nargs="*",
        default=["10gbit", "300mbit"],
        help="of the link, as `tc` writes them; the first workload runs at each",
    )
    parser.set_defaults(workloads=["gpt_training", "mlp_training"])
    options = benchmark_options.parse(parser, "training")
    if options.ranks < 2:
        parser.error("there must be at least 2 ranks")
    # The default action would leave the namespaces behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as folder:
        over_loopback(folder, options.workloads, options.rounds, options.ranks)
        if options.rates:
            try:
                over_a_link(folder, options.workloads[0], options.rounds, options.rates)
            except NoNamespaces as error:
                print(f"No link was timed, since {error}")


if __name__ == "__main__":
    main()
