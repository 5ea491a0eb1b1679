"""Turning checks into an output, since compiled code cannot raise."""

from pyxc.ir import ops, prims
from pyxc.ir.builder import building
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node


def checks_in(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op is prims.check]


def report_checks(graph: Graph) -> Graph:
    """Replaces the checks, if any, by a last output: the index of the first to fail, or -1."""
    checks = checks_in(graph)
    if not checks:
        return graph
    others = [node for node in graph.nodes if node.op is not prims.check]
    reporting = Graph(graph.inputs, others, parameters=graph.parameters)
    with building(reporting):
        failed = ops.scalar(-1, DType.i32)
        for index in reversed(range(len(checks))):
            failed = ops.where(checks[index].operands[0], failed, index)
    reporting.outputs = [*graph.outputs, failed]
    return reporting
