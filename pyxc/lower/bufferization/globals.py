"""What a program's functions share: their parameters, and the work done on those at load."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyxc.ir import passes, prims
from pyxc.ir.builder import building
from pyxc.ir.graph import Graph, Value
from pyxc.ir.passes.editing import splice
from pyxc.lower.bufferization.in_place import bufferize
from pyxc.lower.machines import Machine

# Each function's graph, and the names of its parameters.
Functions = Mapping[str, tuple[Graph, Sequence[str]]]


class ModuleLayout(NamedTuple):
    """`at_load` maps the parameters to further globals. `names` has each input that is a global."""

    parameters: dict[str, Value]
    at_load: Graph
    functions: dict[str, Graph]
    names: dict[Value, str]


def share_globals(functions: Functions, machine: Machine | None) -> ModuleLayout:
    """So a prompt's pass and a token's hold one packed copy of each weight between them.

    With a `machine`, the functions are bufferized for it.
    """
    parameters: dict[str, Value] = {}
    names: dict[Value, str] = {}
    at_load, bodies, hoisted = Graph(), {}, list[Value]()
    for title, (graph, own_names) in functions.items():
        own = dict(
            zip((graph.inputs[at] for at in sorted(graph.parameters)), own_names, strict=True)
        )
        for value, name in own.items():
            shared = parameters.setdefault(name, Value(value.type))
            names[value] = names.setdefault(shared, f"_parameter.{len(parameters) - 1}")
        first = graph.nodes[0] if graph.nodes else None
        if first and first.op is prims.call and own.keys() >= set(first.operands):
            with building(at_load):
                at_load.outputs += splice(
                    first["body"], [parameters[own[x]] for x in first.operands]
                )
            hoisted += first.results
            graph = Graph([*graph.inputs, *first.results], graph.nodes[1:], graph.outputs)
        bodies[title] = graph
    at_load.inputs = list(parameters.values())
    if len(functions) > 1:
        at_load = passes.eliminate_common_subexpressions(at_load)
        # Merging the functions' work may have given a buffer more readers.
        at_load = bufferize(at_load, machine) if machine else at_load
    for value, stored in zip(hoisted, at_load.outputs, strict=True):
        names[value] = names.setdefault(stored, f"_fixed.{len(names)}")
    at_load.outputs = [each for each in dict.fromkeys(at_load.outputs) if each.node]
    return ModuleLayout(parameters, at_load, bodies, names)
