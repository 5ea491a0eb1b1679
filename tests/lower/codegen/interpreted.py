"""Runs a graph as the CPU's backend would, with its kernels in the loop interpreter."""

from unittest import mock

from pyxc.ir import evaluator
from pyxc.ir.passes.checks import checks_in
from pyxc.lower import pipeline
from pyxc.lower.codegen.loops.interpreter import interpret
from pyxc.lower.codegen.templates import TEMPLATES, loops_for


def interpreted(graph, inputs, machine):
    """Like `evaluated`, for a graph with no complex inputs or outputs."""
    by_evaluator = evaluator.evaluate_node

    def evaluate_node(node, operands, sizes):
        if node.op not in TEMPLATES:
            return by_evaluator(node, operands, sizes)
        results = zip(
            interpret(loops_for(node, machine), operands, sizes), node.results, strict=True
        )
        return [flat.reshape(each.type.resolved_shape(sizes)) for flat, each in results]

    lowered = pipeline.run_passes(graph, pipeline.passes_for(pipeline.Backend("cpu", machine)))
    with mock.patch.object(evaluator, "evaluate_node", evaluate_node):
        outputs, checks = evaluator.evaluate(lowered, inputs), checks_in(graph)
    failed = int(outputs.pop()) if checks else -1
    return outputs, checks[failed]["message"] if failed >= 0 else None
