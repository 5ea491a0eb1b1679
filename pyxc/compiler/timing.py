"""Times kernels one by one on the device at hand, and chooses among their candidates."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyxc.errors import IRError, PyxcError
from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.subexpressions import attributes_key
from pyxc.lower import host, pipeline
from pyxc.lower.codegen import mlir, tuning
from pyxc.lower.codegen.templates import TEMPLATES, loops_for
from pyxc.lower.machines import Machine
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.executable import Executable, Instance
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.targets import TARGETS

# A call launches its kernel this often, so that its own cost is spread thin.
_REPEATS = 16
_ROUNDS = 5
# A smaller gain may be noise.
_MIN_GAIN = 1.05


class Kernel(NamedTuple):
    node: Node
    calls: int


class Choice(NamedTuple):
    """`winner` is None if no candidate beats the machine's own description."""

    winner: str | None
    before: float
    after: float


def local_machine(target: str) -> Machine:
    machine = pipeline.backends_for(target, TARGETS[target].local_variant().machine)[0].machine
    if machine is None:
        raise PyxcError("plain StableHLO has no kernels of pyxc's own")
    return machine


def kernels_of(optimized: Graph, machine: Machine) -> list[Kernel]:
    """The distinct ones that run at each call. One in a loop or a branch counts once."""
    return [Kernel(nodes[0], len(nodes)) for nodes in equal_kernels(optimized, machine)]


def equal_kernels(optimized: Graph, machine: Machine) -> list[list[Node]]:
    """The nodes that are dispatched, grouped by the kernel that they run."""
    lowered = pipeline.run_passes(
        optimized, pipeline.passes_for(pipeline.Backend(machine.target, machine))
    )
    equal: dict[object, list[Node]] = {}
    for node in _dispatches(lowered):
        types = tuple(each.type for each in node.operands)
        equal.setdefault((node.op, types, attributes_key(node)), []).append(node)
    return list(equal.values())


def _dispatches(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        if node.op in TEMPLATES:
            yield node
        elif node.op in (prims.while_, prims.if_):
            yield from (each for region in node.regions.values() for each in _dispatches(region))


def name_of(node: Node, machine: Machine) -> str:
    """That of its longest stage."""
    stages = (mlir.render(each, machine) for each in loops_for(node, machine))
    return max(stages, key=lambda each: len(each.text)).name


def seconds_of(node: Node, machines: Sequence[Machine]) -> list[float]:
    """The least time of its stages together, for each description. They take turns."""
    inputs = [
        Buffer.copy_of(np.zeros(x.type.resolved_shape({}), x.dtype.numpy)) for x in node.operands
    ]
    runs = [_runner(node, each, inputs) for each in machines]
    rounds = [[run() for run in runs] for _ in range(_ROUNDS)]
    return [min(each) / _REPEATS for each in zip(*rounds, strict=True)]


def _runner(node: Node, machine: Machine, inputs: Sequence[Buffer]) -> Callable[[], float]:
    operands = [Value(each.type) for each in node.operands]
    graph = Graph(operands, [Node(node.op, operands, node.attributes, node.result_types)])
    target, source = TARGETS[machine.target], host.emit_commands(graph, machine, _REPEATS)
    executable = Executable(compile_module(source, target, target.local_variant()), target)
    instance, main = Instance(executable, ()), executable.function()

    def run() -> float:
        start = time.perf_counter()
        instance.call(main, inputs, ())
        return time.perf_counter() - start

    return run


def choose(node: Node, machine: Machine) -> Choice | None:
    """None if every candidate gives the kernel that it has already."""
    distinct: dict[object, tuple[str | None, Machine]] = {}
    for name, candidate in [(None, machine), *tuning.candidates(machine).items()]:
        try:
            stages = tuple(mlir.render(each, candidate) for each in loops_for(node, candidate))
        except IRError:
            continue
        distinct.setdefault(stages, (name, candidate))
    if len(distinct) < 2:
        return None
    names, machines = zip(*distinct.values(), strict=True)
    before, *_ = times = seconds_of(node, machines)
    best = min(times)
    if best * _MIN_GAIN > before:
        return Choice(None, before, before)
    return Choice(names[times.index(best)], before, best)
