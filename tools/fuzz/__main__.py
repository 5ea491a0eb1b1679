"""Draws PyTorch programs, and compares pyxc's results with the CPU's."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import torch

from pyxc.settings import TARGET_NAMES
from tools.fuzz.doors import DOORS
from tools.fuzz.drawing import draw
from tools.fuzz.programs import Program, parse
from tools.fuzz.sweep import Sweep
from tools.fuzz.worker import Worker

_KINDS = ("ok", "refused", "pytorch", "difference", "error")


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    add = parser.add_argument
    add("scripts", nargs="*", type=Path, help="saved programs to run, in place of drawn ones")
    add("--seed", type=int, default=0, help="the first program's")
    add("--count", type=_positive, default=100, help="how many programs to draw")
    add("--target", choices=TARGET_NAMES, default="cpu")
    add("--doors", nargs="+", choices=list(DOORS), default=list(DOORS))
    add("--reference", action="store_true", help="run the device on numpy, with no compiler")
    add("--batch", type=_positive, default=5, help="how many programs share a graph")
    add("--tries", type=int, default=40, help="how many runs to spend on minimizing a fault")
    add("--timeout", type=float, default=600, help="seconds for one graph")
    add("--minutes", type=float, default=float("inf"), help="start no batch after this long")
    add(
        "--output", type=Path, default=Path("build/fuzz"), help="the folder for the log and scripts"
    )
    add("--print", action="store_true", help="print the programs, and run nothing")
    return parser.parse_args(arguments)


def _batches(options: argparse.Namespace) -> Iterator[dict[str, Program]]:
    if options.scripts:
        yield from ({path.stem: parse(path.read_text())} for path in options.scripts)
        return
    seeds = range(options.seed, options.seed + options.count)
    for start in range(0, len(seeds), options.batch):
        yield {str(seed): draw(seed) for seed in seeds[start : start + options.batch]}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(arguments)
    if options.print:
        for batch in _batches(options):
            for name, program in batch.items():
                print(f"# Program {name}\n{program.script()}")
        return 0
    deadline = time.monotonic() + options.minutes * 60
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "PYXC_TARGET": options.target,
            "PYXC_EXECUTION": "reference" if options.reference else "compiled",
            "PYXC_FALLBACK": "error",
            # No program recurs, so they would only push the user's own out of the cache.
            "PYXC_CACHE_DIR": cache,
        }
        with closing(Worker(settings, options.timeout)) as worker:
            sweep = Sweep(worker.attempt, options.output / options.target, options.tries)
            for batch in _batches(options):
                for door in options.doors:
                    sweep.run(batch, door)
                if time.monotonic() > deadline:
                    break
    for door, counts in sweep.counts.items():
        print(f"{options.target} {door}: {', '.join(f'{counts[each]} {each}' for each in _KINDS)}")
    return int(bool(sweep.scripts))


if __name__ == "__main__":
    # The reference's small tensors gain nothing from threads, which would slow the compiler.
    torch.set_num_threads(1)
    sys.exit(main())
