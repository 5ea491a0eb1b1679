"""`pyxc profile` and `pyxc tune`. The other commands must work without the modules they import."""

import math
import re
from typing import TYPE_CHECKING

from pyxc.errors import PyxcError
from pyxc.settings import config

if TYPE_CHECKING:
    from pyxc.ir.graph import Graph
    from pyxc.lower.machines import Machine
    from pyxc.runtime.profiler import KernelTime

_RUNS = 10
_PRODUCT = re.compile(r"matmul_(?:\w+_)?(\d+)x(\d+)x(\d+)_\w+")


def run(file: str) -> int:
    """Compiles a saved graph, and shows the time that each of its kernels takes."""
    graph = _read(file)
    times = _within_the_program(graph) if config.target == "cpu" else _one_by_one(graph)
    total = sum(each.seconds for each in times)
    print(f"{'Share':>6} {'ms':>9} {'Calls':>6} {'GFLOP/s':>8}  Kernel")
    for name, calls, seconds in sorted(times, key=lambda each: -each.seconds):
        sizes = _PRODUCT.fullmatch(name)
        rate = (
            f"{2e-9 * calls * math.prod(map(int, sizes.groups())) / seconds:.0f}" if sizes else ""
        )
        print(f"{seconds / total:6.1%} {seconds * 1e3:9.3f} {calls:6} {rate:>8}  {name}")
    print(f"{'':6} {total * 1e3:9.3f} {sum(each.calls for each in times):6} {'':8}  in all")
    return 0


def tune(file: str) -> int:
    """Times each candidate for a saved graph's kernels, and keeps the winners in the cache."""
    graph = _read(file)
    from pyxc.compiler import timing
    from pyxc.lower.codegen import tuning
    from pyxc.runtime import tunings
    from pyxc.runtime.targets import TARGETS

    target, machine = TARGETS[config.target], _machine()
    print(f"{'Before':>9} {'After':>9} {'Calls':>6}  Kernel, with its times in ms")
    for node, calls in timing.kernels_of(graph, machine):
        if node.op in tuning.TUNABLE and (choice := timing.choose(node, machine)):
            winners, digest = tunings.load(target), tuning.digest_of(node)
            winners.pop(digest, None)
            tunings.save(target, winners | ({digest: choice.winner} if choice.winner else {}))
            times = f"{choice.before * calls * 1e3:9.3f} {choice.after * calls * 1e3:9.3f}"
            outcome = f"{timing.name_of(node, machine)}: {choice.winner or 'unchanged'}"
            print(f"{times} {calls:6}  {outcome}", flush=True)
    return 0


def _read(file: str) -> "Graph":
    from pyxc import versions
    from pyxc.ir.text import parse
    from pyxc.lower import pipeline
    from pyxc.opt.files import read_text

    versions.require_accepted()
    graph = pipeline.optimize(parse(read_text(file)))
    if not all(each.is_static for each in graph.input_types):
        raise PyxcError(f"{file} has symbolic sizes, and timing needs fixed ones")
    return graph


def _machine() -> "Machine":
    from pyxc.lower import pipeline
    from pyxc.runtime.targets import TARGETS

    variant = TARGETS[config.target].local_variant()
    machine = pipeline.backends_for(config.target, variant.machine)[0].machine
    if machine is None:
        raise PyxcError("plain StableHLO has no kernels of pyxc's own")
    return machine


def _one_by_one(graph: "Graph") -> "list[KernelTime]":
    from pyxc.compiler import timing
    from pyxc.lower.codegen import tuning
    from pyxc.runtime import tunings
    from pyxc.runtime.profiler import KernelTime
    from pyxc.runtime.targets import TARGETS

    machine, times = _machine(), []
    tuned = machine._replace(tuned=tuple(tunings.load(TARGETS[config.target]).items()))
    for node, calls in timing.kernels_of(graph, machine):
        (seconds,) = timing.seconds_of(node, [tuned])
        name = timing.name_of(node, tuning.machine_for(node, tuned))
        times.append(KernelTime(name, calls, calls * seconds))
    return times


def _within_the_program(graph: "Graph") -> "list[KernelTime]":
    from pyxc.compiler.program import compile_graph
    from pyxc.ir.types import TensorType, static
    from pyxc.lower import pipeline
    from pyxc.runtime import profiler
    from pyxc.runtime.targets import TARGETS

    def described(type_: TensorType) -> profiler.Tensor:
        shape = tuple(map(static, type_.shape))
        size = math.prod(shape) * type_.dtype.bits // 8
        pair = (2,) if type_.dtype.is_complex else ()
        return profiler.Tensor((*shape, *pair), type_.dtype.part.name.replace("u", "ui"), size)

    # IREE's tool calls one function, so the program must pack its own weights.
    binary = compile_graph(graph, config.target, pipeline.iree_stablehlo)
    parameters = [graph.inputs[position].type for position in sorted(graph.parameters)]
    groups = (parameters, binary.passed_types, binary.output_types)
    weights, inputs, outputs = ([described(each) for each in types] for types in groups)
    return profiler.kernel_times(binary.code, TARGETS["cpu"], weights, inputs, outputs, _RUNS)
