"""Runs a graph as the CPU's backend would, with its kernels in the loop interpreter."""

from unittest import mock

import pytest

from pyxc.ir import evaluator
from pyxc.ir.passes.checks import checks_in
from pyxc.lower import machines, pipeline
from pyxc.lower.codegen.loops.interpreter import interpret
from pyxc.lower.codegen.templates import TEMPLATES, loops_for

each_machine = pytest.mark.parametrize("machine", machines.CPUS, ids=lambda each: each.name)


def with_small_tasks(machine):
    """So that small tensors are shared among tasks, whose races the interpreter would find."""
    return machine._replace(elements_in_task=64, multiplications_in_task=2048)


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

    lowered = pipeline.run_passes(
        graph, pipeline.passes_for(pipeline.Backend(machine.target, machine))
    )
    with mock.patch.object(evaluator, "evaluate_node", evaluate_node):
        outputs, checks = evaluator.evaluate(lowered, inputs), checks_in(graph)
    failed = int(outputs.pop()) if checks else -1
    return outputs, checks[failed]["message"] if failed >= 0 else None
