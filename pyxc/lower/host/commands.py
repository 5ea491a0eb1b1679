"""A bufferized graph as a list of dispatches, fills and copies."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.lower.bufferization.aliases import VIEWS, allocation_of, is_dispatch, waits_of
from pyxc.lower.codegen.launches import Launch, launches_of
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.fusion.support import fill_pattern


class Dispatch(NamedTuple):
    function: Function
    bindings: list[Value]
    reads: list[Value]
    writes: list[Value]
    node: Node


class Fill(NamedTuple):
    pattern: bytes
    writes: list[Value]
    reads: Sequence[Value] = ()


class Copy(NamedTuple):
    reads: list[Value]
    writes: list[Value]


Command: TypeAlias = Dispatch | Fill | Copy


def is_straight_line(graph: Graph) -> bool:
    """Whether commands can express it. Its work on parameters may come first, as a `call`."""

    def is_supported(node: Node) -> bool:
        if node.op is prims.call:
            return node is graph.nodes[0] and _is_on_parameters(graph, node)
        return has_commands(node)

    return all(map(is_supported, graph.nodes))


def has_commands(node: Node) -> bool:
    """Whether `commands_for` takes it."""
    if node.op is prims.broadcast:
        return fill_pattern(node.result) is not None
    return is_dispatch(node) or node.op in VIEWS or node.op is prims.constant


def _is_on_parameters(graph: Graph, call: Node) -> bool:
    parameters = {graph.inputs[at] for at in graph.parameters}
    is_full = not any(each.type.is_empty for each in call.results)
    return is_full and parameters.issuperset(call.operands) and is_straight_line(call["body"])


def commands_of(
    graph: Graph, results: Sequence[Value], templates: Templates
) -> tuple[list[Command], Mapping[Value, Value]]:
    """The commands that put the graph's outputs in `results`, and what is made right there.

    An output that no command makes, or that is returned twice, is copied.
    """
    commands = list[Command](x for node in graph.nodes for x in commands_for(node, templates))
    made = {value for each in commands for value in each.writes}
    placed: dict[Value, Value] = {}
    for output, result in zip(graph.outputs, results, strict=True):
        if (source := allocation_of(output)) in made and source not in placed:
            placed[source] = result
        elif not output.type.is_empty:
            commands.append(Copy([source], [result]))
    return commands, placed


def commands_for(node: Node, templates: Templates) -> list[Dispatch | Fill]:
    """There are none for a view or a constant."""
    if is_dispatch(node):
        return [_dispatch(node, each) for each in launches_of(node, templates.loops_for(node))]
    if node.op is prims.broadcast and not node.result.type.is_empty:
        return [Fill(fill_pattern(node.result) or b"", [node.result])]
    return []


def _dispatch(node: Node, launch: Launch) -> Dispatch:
    read, written = list(map(allocation_of, launch.operands)), launch.outputs + launch.scratch
    updated, waits = [read[at] for at in launch.updated], map(allocation_of, waits_of(node))
    return Dispatch(launch.function, read + written, [*read, *waits], updated + written, node)
