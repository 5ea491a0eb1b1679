"""Over random graphs: every pass keeps the result, and IREE agrees with the evaluator."""

import functools

import pytest

from pyxc.ir import passes
from pyxc.ir.verifier import verify
from pyxc.lower import pipeline, targets
from tests.ir import random_graphs as graphs
from tests.ir.agreement import assert_agree, compiled, evaluated

# Narrow mixes make the chains that passes look for more likely.
MIXES = [
    graphs.MOVES,
    graphs.ELEMENTWISE,
    [*graphs.LAYOUT, graphs.convert, graphs.matmul],
    [*graphs.INDEXING, graphs.arithmetic, graphs.multiply, graphs.compare, graphs.bitwise],
    graphs.COMPOUND,
]
BACKENDS = [each for target in targets.KERNELS for each in pipeline.backends_for(target)]
# These change a graph's inputs or outputs. `compiled` runs both.
ON_THE_SIGNATURE = {passes.report_checks, targets.pass_complex_as_pairs}
PASSES = {each for each in vars(passes).values() if callable(each)}
PASSES |= {each for backend in BACKENDS for each in pipeline.passes_for(backend)}
PASSES = sorted(PASSES - ON_THE_SIGNATURE, key=lambda each: each.__name__)


@functools.cache
def case_and_result(seed):
    case = graphs.random_case(seed, moves=MIXES[seed % len(MIXES)])
    return case, evaluated(case.graph, case.inputs)


def assert_keeps_result(seed, transforms):
    case, expected = case_and_result(seed)
    graph = case.graph
    try:
        for transform in transforms:
            graph = transform(graph)
            verify(graph)
        assert_agree(evaluated(graph, case.inputs), expected, case.is_exact)
    except Exception as error:
        error.add_note(f"with seed {seed}")
        raise


@pytest.mark.parametrize("transform", PASSES, ids=lambda each: each.__name__)
def test_each_pass_keeps_the_result(transform):
    for seed in range(40):
        assert_keeps_result(seed, [transform])


@pytest.mark.slow
def test_the_whole_pipeline_keeps_the_result():
    whole = [*pipeline.optimization_passes(), *pipeline.passes_for("cpu")]
    for seed in range(80):
        assert_keeps_result(seed, [each for each in whole if each not in ON_THE_SIGNATURE])


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_iree_agrees_with_the_evaluator(seed, symbolic):
    case = graphs.random_case(seed, steps=5, strands=8, symbolic=symbolic)
    result = compiled(pipeline.optimize(case.graph), case.inputs)
    assert_agree(result, evaluated(case.graph, case.inputs), case.is_exact)


@pytest.mark.slow
@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
def test_plain_stablehlo_agrees_with_the_evaluator(symbolic, monkeypatch):
    monkeypatch.setenv("PYXC_CODEGEN", "stablehlo")
    case = graphs.random_case(0, steps=5, strands=6, symbolic=symbolic)
    result = compiled(pipeline.optimize(case.graph), case.inputs)
    assert_agree(result, evaluated(case.graph, case.inputs), case.is_exact)


@pytest.mark.parametrize("seed", range(2))
def test_iree_agrees_with_the_evaluator_over_many_symbols(seed):
    moves = graphs.MOVES + [graphs.control] * 4
    case = graphs.random_case(seed, 6, 2, symbolic=True, moves=moves, kind=graphs.ManySymbols)
    result = compiled(pipeline.optimize(case.graph), case.inputs)
    assert_agree(result, evaluated(case.graph, case.inputs), case.is_exact)
