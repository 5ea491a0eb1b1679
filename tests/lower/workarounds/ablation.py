"""Runs a workaround's graph with the workaround, and then without it.

    python -m tests.lower.workarounds.ablation FILE

It has a process of its own, since IREE may then crash or write out of bounds. A file's name starts
with its pass's. Its comments give the target, where `stablehlo` is the CPU with no kernels of ours.
They may also give each input's values, which are repeated to fill it, and a relative tolerance.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np

from pyxc.compiler import emission, program
from pyxc.ir.text import parse
from pyxc.lower import pipeline
from pyxc.settings import config
from tests.ir.agreement import compiled, evaluated


def directives(path, name):
    return re.findall(rf"^// {name}: (.*)", path.read_text(), re.MULTILINE)


def inputs_of(path, graph, seed=0):
    given, random = list(map(json.loads, directives(path, "INPUT"))), np.random.default_rng(seed)
    for at, type_ in enumerate(graph.input_types):
        shape = type_.resolved_shape({"n": 5, "m": 4, "k": 3})
        values = np.resize(given[at], shape) if at < len(given) else random.integers(0, 5, shape)
        yield type_.dtype.cast(values)


def assert_agrees(path, target, seed):
    graph = parse(path.read_text())
    inputs, tolerance = list(inputs_of(path, graph, seed)), float(*directives(path, "TOLERANCE"))
    results = compiled(graph, inputs, target)[0], evaluated(graph, inputs)[0]
    for got, wanted in zip(*results, strict=True):
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), tolerance)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    (target,), name = directives(file, "TARGET"), file.stem.partition("-")[0]
    if target == "stablehlo":
        target, config.codegen = "cpu", "stablehlo"
    # A fallback would hide a failure to compile, and a worker would have all the passes.
    program.backends_for = lambda *given: pipeline.backends_for(*given)[:1]
    emission.module_to_run = pipeline.module_to_run
    assert_agrees(file, target, seed=0)
    print("right with it", flush=True)
    every_pass = pipeline.passes_for
    pipeline.passes_for = lambda backend: [p for p in every_pass(backend) if p.__name__ != name]
    # Other inputs, or memory that the program fails to write may still hold the right values.
    assert_agrees(file, target, seed=1)
    print("right without it")
