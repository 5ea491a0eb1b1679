"""What each analysis claims of random graphs, against what the evaluator computes."""

import random

import numpy as np

from pyxc.ir.analysis import Constants, Dependence, Ranges, Source
from pyxc.ir.graph import Graph
from tests.ir import random_graphs as graphs
from tests.ir.agreement import evaluated

ON_INTEGERS = [
    *[graphs.bounded_integers] * 3,
    *(graphs.unary, graphs.arithmetic, graphs.multiply, graphs.bitwise, graphs.compare),
    *(graphs.convert, graphs.select, graphs.reduction, graphs.gather, graphs.pad, graphs.control),
]


def every_value(graph, inputs):
    values = [result for node in graph.nodes for result in node.results]
    arrays, _ = evaluated(Graph(graph.inputs, graph.nodes, values), inputs)
    return [(value, array) for value, array in zip(values, arrays, strict=True) if array.size]


def test_every_integer_lies_in_its_range():
    narrowed = 0
    for seed in range(150):
        case, ranges = graphs.random_case(seed, steps=20, moves=ON_INTEGERS), Ranges()
        for value, array in every_value(case.graph, case.inputs):
            if not value.dtype.is_inexact:
                low, high = ranges[value]
                assert low <= int(array.min()) <= int(array.max()) <= high, (seed, value)
                narrowed += ranges[value] != ranges.unknown(value)
    assert narrowed > 1000


def test_every_known_constant_is_right():
    found = 0
    for seed in range(60):
        case, constants = graphs.random_case(seed), Constants()
        for value, array in every_value(case.graph, case.inputs):
            if known := constants[value]:
                actual, claimed = (each.astype(np.complex128) for each in (array, known.array))
                claimed = np.broadcast_to(claimed, actual.shape)
                np.testing.assert_allclose(claimed, actual, rtol=1e-6, err_msg=f"seed {seed}")
                found += 1
    assert found > 200


def test_what_depends_only_on_parameters_ignores_the_other_inputs():
    found = 0
    for seed in range(60):
        graph, inputs, _ = graphs.random_case(seed, symbolic=False)
        rng, sources = random.Random(seed), Dependence(graph)
        others = [
            array if at in graph.parameters else graphs.random_array(rng, x.dtype, array.shape)
            for at, (x, array) in enumerate(zip(graph.inputs, inputs, strict=True))
        ]
        runs = zip(every_value(graph, inputs), every_value(graph, others), strict=True)
        for (value, first), (_, second) in runs:
            if sources[value] is not Source.INPUTS:
                assert first.tobytes() == second.tobytes(), (seed, value)
                found += sources[value] is Source.PARAMETERS
    assert found > 30
