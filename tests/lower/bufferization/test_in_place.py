"""A bufferized graph is right in any order that its dependencies allow, with real aliasing."""

import random
from collections import Counter

import numpy as np
import pytest

from pyxc.compiler.program import Program
from pyxc.ir import ops, prims
from pyxc.ir.builder import building
from pyxc.ir.evaluator import evaluate_node
from pyxc.ir.text import parse
from pyxc.ir.types import bind_symbols
from pyxc.lower import pipeline
from pyxc.lower.bufferization.aliases import allocation_of
from pyxc.runtime.buffers import Buffer
from tests.ir.agreement import assert_agree, evaluated
from tests.lower.codegen import random_writes


def with_donations(seed):
    """Each output asks for some input of its type. Odd seeds add a check, which may fail."""
    (graph, inputs, _), rng = random_writes.random_case(seed, seed % 3 == 0), random.Random(seed)
    free = [x for at, x in enumerate(graph.inputs) if at not in graph.parameters]
    rng.shuffle(free)
    with building(graph):
        if seed % 2:
            x = rng.choice([each for each in free + graph.outputs if not each.dtype.is_float])
            holds = ops.equal(ops.sum_(x, range(x.rank)) & 1, 0)
            prims.check.apply(holds, error="IndexError", message="odd")
        for at, output in enumerate(graph.outputs):
            if alike := [each for each in free if each.type == output.type]:
                free.remove(alike[0])
                graph.outputs[at] = prims.donate(output, alike[0])
    return graph, inputs


def run_in_place(graph, inputs, rng):
    """Returns the outputs. Each donated input is overwritten."""
    sizes = bind_symbols(graph.input_types, [each.shape for each in inputs])
    arrays, waiting = dict(zip(graph.inputs, inputs, strict=True)), list(graph.nodes)
    requests = filter(None, (each.made_by(prims.donate) for each in graph.outputs))
    placed = {allocation_of(each.result): arrays[each.operands[1]] for each in requests}
    while waiting:
        node = rng.choice([n for n in waiting if all(x in arrays for x in n.operands)])
        waiting.remove(node)
        operands = [arrays[each] for each in node.operands]
        results = evaluate_node(node, operands, sizes)
        if node.op not in (prims.reshape, prims.after, prims.donate):
            results = [each.copy() for each in results]
        for value, result in zip(node.results, results, strict=True):
            memory = operands[0] if node.op in prims.WRITES else placed.get(value)
            arrays[value] = result if memory is None else memory.reshape(result.shape)
            if memory is not None:
                arrays[value][...] = result
    return [arrays[each] for each in graph.outputs]


def test_a_failed_check_keeps_a_state_that_copies_another_in_mid_update():
    graph = parse("""graph(%a: i64[8], %b: i64[8], %u: i64[2], %at: i64[], %holds: i1[]) {
      %once = write_box %a, %u, %at
      %squares = mul %u, %u
      %twice = write_box %once, %squares, %at
      check %holds, error="IndexError", message="bad"
      %new_a = donate %twice, %a
      %new_b = donate %once, %b
      return %new_a, %new_b }""")
    inputs = [np.full(8, 1), np.full(8, 2), np.full(2, 3), np.array(0), np.array(False)]
    lowered = pipeline.run_passes(graph, pipeline.passes_for("cpu"))
    assert any(each.made_by(prims.donate) for each in lowered.outputs)
    run_in_place(lowered, inputs, random.Random(0))
    assert [set(each) for each in inputs[:2]] == [{1}, {2}]


def test_any_order_gives_the_same_results():
    seen = Counter()
    for seed in range(60):
        graph, inputs = with_donations(seed)
        expected, failure = evaluated(graph, inputs)
        lowered = pipeline.run_passes(pipeline.optimize(graph), pipeline.passes_for("cpu"))
        seen.update(node.op for node in lowered.nodes)
        for order in range(3):
            given = [each.copy() for each in inputs]
            outputs = run_in_place(lowered, given, random.Random(order))
            got, wanted = (given, inputs) if failure else (outputs[: len(expected)], expected)
            assert all(map(np.array_equal, got, wanted, [True] * len(got))), f"seed {seed}"
    assert min(seen[each] for each in (prims.donate, prims.after, prims.copy)) > 20


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))]
)
def test_iree_keeps_to_the_decisions(seed):
    graph, inputs = with_donations(seed)
    graph.parameters = frozenset()
    expected, buffers = evaluated(graph, inputs), list(map(Buffer.copy_of, inputs))
    program = Program(pipeline.optimize(graph), "cpu")
    outputs, error = program.bind()(buffers, donated=range(len(inputs)))
    if error:
        assert expected[1]
        assert all(np.array_equal(x.array, y, True) for x, y in zip(buffers, inputs, strict=True))
    else:
        assert_agree(([each.array for each in outputs], None), expected)
