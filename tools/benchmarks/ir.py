"""Times parsing and `-O` on graphs of two sizes, interleaved in one run, and pyxc-opt's start.

    python -m tools.benchmarks.ir [--rounds N] [--ops N] [--max-ratio R]

Each graph is one chain, as deep as it is long, and each figure is the best of the rounds. The exit
status is 1 if ten times the ops take more than 13 times as long, or R times.
"""

import argparse
import gc
import subprocess
import sys
import time

from pyxc.ir.text import parse
from pyxc.lower import pipeline

GROWTH = 10
MAX_TIME_GROWTH = 13

# Every pass has something to do here. `{n}` numbers this layer, and `{m}` the next.
LAYER = """\
  %wt{n} = transpose %w, order=[1, 0] : f32[16, 16]
  %p{n} = matmul %x{n}, %wt{n} : f32[8, 16]
  %b{n} = broadcast %b, shape=[8, 16], axes=[1] : f32[8, 16]
  %s{n} = add %p{n}, %b{n} : f32[8, 16]
  %half{n} = constant 0.5 : f32[]
  %one{n} = add %half{n}, %half{n} : f32[]
  %ones{n} = broadcast %one{n}, shape=[8, 16], axes=[] : f32[8, 16]
  %same{n} = mul %s{n}, %ones{n} : f32[8, 16]
  %flat{n} = reshape %same{n}, shape=[128] : f32[128]
  %back{n} = reshape %flat{n}, shape=[8, 16] : f32[8, 16]
  %e{n} = exp %back{n} : f32[8, 16]
  %again{n} = exp %back{n} : f32[8, 16]
  %sum{n} = reduce_sum %again{n}, axes=[1] : f32[8]
  %sums{n} = broadcast %sum{n}, shape=[8, 16], axes=[0] : f32[8, 16]
  %soft{n} = div %e{n}, %sums{n} : f32[8, 16]
  %dead{n} = neg %soft{n} : f32[8, 16]
  %t{n} = tanh %soft{n} : f32[8, 16]
  %g{n} = mul %t{n}, %s{n} : f32[8, 16]
  %r{n} = max %g{n}, %soft{n} : f32[8, 16]
  %x{m} = add %r{n}, %x{n} : f32[8, 16]
"""


def chain_text(ops: int) -> str:
    layers = ops // LAYER.count("\n")
    body = "".join(LAYER.format(n=n, m=n + 1) for n in range(layers))
    inputs = "%x0: f32[8, 16], parameter %w: f32[16, 16], parameter %b: f32[16]"
    return f"graph({inputs}) {{\n{body}  return %x{layers}\n}}\n"


def time_phases(text: str) -> tuple[float, float]:
    gc.collect()
    start = time.perf_counter()
    graph = parse(text)
    parsed = time.perf_counter()
    pipeline.optimize(graph)
    return parsed - start, time.perf_counter() - parsed


def time_start() -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "pyxc.opt", "-O"]
    subprocess.run(command, input=chain_text(20), text=True, capture_output=True, check=True)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ops", type=int, default=10_000, help="the size of the smaller graph")
    parser.add_argument("--max-ratio", type=float, default=MAX_TIME_GROWTH)
    options = parser.parse_args()
    if options.rounds < 1 or options.ops < 20:
        parser.error("--rounds must be at least 1, and --ops at least 20")

    sizes = (options.ops, options.ops * GROWTH)
    texts = [chain_text(size) for size in sizes]
    rounds = [[time_phases(text) for text in texts] for _ in range(options.rounds)]
    print(f"{'':8}{sizes[0]:>10,} ops{sizes[1]:>10,} ops{'ratio':>8}")
    for phase, pick in [("parse", slice(1)), ("-O", slice(1, 2)), ("both", slice(2))]:
        small, large = (min(sum(each[size][pick]) for each in rounds) for size in (0, 1))
        print(f"{phase:8}{small:12.3f} s{large:12.3f} s{large / small:8.1f}")
    print(f"pyxc-opt -O on 20 ops, start to exit: {min(time_start() for _ in range(5)):.3f} s")
    return int(large / small > options.max_ratio)


if __name__ == "__main__":
    sys.exit(main())
