"""The time and the source lines of each kernel of a graph, on inputs of zeros."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from pyxc.compiler import timing
from pyxc.compiler.program import compile_graph
from pyxc.ir import shape_env
from pyxc.ir.graph import Graph
from pyxc.ir.locations import SourceLine
from pyxc.ir.passes.editing import with_sizes
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.lower.codegen import origins, tuning
from pyxc.runtime import profiler, tunings
from pyxc.runtime.targets import TARGETS

_RUNS = 10
_PRODUCT = re.compile(r"matmul_(?:\w+_)?(\d+)x(\d+)x(\d+)_\w+")


class KernelProfile(NamedTuple):
    """For one run of the program."""

    name: str
    calls: int
    seconds: float
    lines: list[SourceLine]

    @property
    def gigaflops(self) -> float | None:
        """The rate of a matmul whose sizes are fixed."""
        if not (sizes := _PRODUCT.fullmatch(self.name)):
            return None
        return 2e-9 * self.calls * math.prod(map(int, sizes.groups())) / self.seconds


def profile(
    optimized: Graph, target: str, sizes: Mapping[str, int], env: shape_env.ShapeEnv | None
) -> list[KernelProfile]:
    """The slowest kernel comes first. `sizes` has a value for each symbol."""
    if target == "cpu":
        with shape_env.using(env):
            kernels = _within_the_program(optimized, sizes)
    else:
        kernels = _one_by_one(with_sizes(optimized, sizes), target)
    return sorted(kernels, key=lambda each: -each.seconds)


def _one_by_one(graph: Graph, target: str) -> list[KernelProfile]:
    machine, kernels = timing.local_machine(target), []
    tuned = machine._replace(tuned=tuple(tunings.load(TARGETS[target]).items()))
    for nodes in timing.equal_kernels(graph, machine):
        (seconds,) = timing.seconds_of(nodes[0], [tuned])
        name = timing.name_of(nodes[0], tuning.machine_for(nodes[0], tuned))
        lines = sorted({line for node in nodes for line in origins.lines_of(node)})
        kernels.append(KernelProfile(name, len(nodes), len(nodes) * seconds, lines))
    return kernels


def _within_the_program(graph: Graph, sizes: Mapping[str, int]) -> list[KernelProfile]:
    def described(type_: TensorType) -> profiler.Tensor:
        shape = type_.resolved_shape(sizes)
        size = math.prod(shape) * type_.dtype.bits // 8
        pair = (2,) if type_.dtype.is_complex else ()
        return profiler.Tensor((*shape, *pair), type_.dtype.part.name.replace("u", "ui"), size)

    # IREE's tool calls one function, so the program must pack its own weights.
    with origins.collecting() as lines:
        binary = compile_graph(graph, "cpu", pipeline.iree_stablehlo)
    parameters = [graph.inputs[position].type for position in sorted(graph.parameters)]
    groups = (parameters, binary.passed_types, binary.output_types)
    weights, inputs, outputs = ([described(each) for each in types] for types in groups)
    times = profiler.kernel_times(binary.code, TARGETS["cpu"], weights, inputs, outputs, _RUNS)
    return [KernelProfile(*each, sorted(lines.get(each.name, ()))) for each in times]
