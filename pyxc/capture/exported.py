"""Turns a `torch.export` program into an IR graph, symbolic dimensions and all."""

import torch

from pyxc.capture.fx_graphs import Converter, lowering_of
from pyxc.ir import ops
from pyxc.ir.builder import building
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten import lowering_for
from pyxc.lower.aten.promotion import RuntimeScalar


def graph_of(program: torch.export.ExportedProgram) -> tuple[Graph, list[torch.Tensor]]:
    """The graph, and the values of its parameters, which are its first inputs.

    A graph that draws random numbers takes their seed, an `i64`, as its last input.
    """
    decompositions = torch.export.default_decompositions()
    for op in [op for op in decompositions if lowering_for(op)]:
        del decompositions[op]
    program = program.run_decompositions(decompositions)
    state = program.state_dict | program.constants
    specs = program.graph_signature.input_specs
    weights = [state[spec.target] for spec in specs if spec.target is not None]
    seed = Value(TensorType(DType.i64, ()))
    converter = Converter(lambda: (seed, len(graph.nodes)))
    graph: Graph = converter.graph
    graph.parameters, made = frozenset(range(len(weights))), converter.made
    for node in program.graph.nodes:
        example = node.meta.get("val")
        if node.op == "placeholder":
            converter.add_input(node)
        elif node.op == "output":
            graph.outputs = [made[each] for each in node.args[0]]
        elif node.target is torch.ops.aten._local_scalar_dense.default:
            with building(graph):
                made[node] = RuntimeScalar(ops.reshape(made[node.args[0]], ()))
        elif not isinstance(example, torch.SymInt | int) and (
            example is not None or lowering_of(node)
        ):
            converter.add_call(node)
    if any(seed in node.operands for node in graph.nodes):
        graph.inputs.append(seed)
    return graph, [weight.detach() for weight in weights]
