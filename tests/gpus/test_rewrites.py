"""The GPU rewrites, on the evaluator and on each GPU target that runs here."""

import functools
import math

import numpy as np
import pytest

from pyxc.compiler.program import Program
from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.runtime.buffers import Buffer
from tests.ir import random_graphs
from tests.ir.agreement import assert_agree, compiled, evaluated

SPECIAL = [0, -0.0, 1, -1, 2, -2, 0.5, 5, 88, -88, 1e30, -1e-30, math.inf, -math.inf, math.nan]
UNARY = "sin cos exp log tanh erf log1p expm1".split()
# In units of the last place. A power's error grows with its exponent.
ERRORS = {"rem": 0, "pow_": 64}


@functools.cache
def functions(dtype):
    random, decades = np.random.default_rng(0), np.log10(np.finfo(dtype.numpy).max) - 4

    def numbers(special):
        sizes = np.concatenate([np.full(400, 3), 10 ** random.uniform(-decades, decades, 400)])
        return dtype.cast(np.concatenate([special, random.normal(size=800) * sizes]))

    def body(x, y):
        binary = [prims.rem(x, y), prims.pow_(x, y), prims.atan2(x, y)]
        return [*(getattr(prims, name)(x) for name in UNARY), *binary]

    inputs = [numbers(np.repeat(SPECIAL, len(SPECIAL))), numbers(np.tile(SPECIAL, len(SPECIAL)))]
    return trace(body, *[TensorType(dtype, inputs[0].shape)] * 2), inputs


def assert_accurate(results, dtype):
    wanted, limits = evaluated(*functions(dtype))[0], np.finfo(dtype.numpy)
    for name, got, want in zip([*UNARY, "rem", "pow_", "atan2"], results, wanted, strict=True):
        floor = limits.eps / 64 if name in ("sin", "cos") else limits.tiny * 1e9
        np.testing.assert_allclose(got, want, ERRORS.get(name, 8) * limits.eps, floor, err_msg=name)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
def test_functions_are_accurate_with_no_wider_dtype(dtype):
    graph, inputs = functions(dtype)
    rewritten = pipeline.run_passes(graph, pipeline.passes_for("vulkan"))
    assert {each for each in rewritten.dtypes() if each.is_float} == {dtype}
    assert_accurate(evaluated(rewritten, inputs)[0], dtype)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
@pytest.mark.slow
def test_functions_are_accurate(gpu, dtype):
    assert_accurate(compiled(*functions(dtype), gpu)[0], dtype)


def test_arithmetic_is_not_rearranged(gpu):
    x = np.float32([1, -1, np.inf, np.nan])
    graph = trace(lambda x: [(x + 1e9) - 1e9, x * 0, 0 / x, x - x], TensorType(DType.f32, (4,)))
    assert_agree(compiled(graph, [x], gpu), evaluated(graph, [x]))


def long_loops(length):
    def body(x, rows):
        table = prims.scatter(ops.full(TensorType(x.dtype, (7,)), 0), rows, x, accumulate=True)
        product = prims.matmul(ops.unsqueeze(x, 0), ops.unsqueeze(x, 1))
        ordered = prims.sort.apply(x, rows, axis=0, descending=False)
        reductions = [ops.sum_(x, [0]), ops.reduce(prims.reduce_max, x * 0 - x, [0])]
        return [table, product, prims.cumsum(x, axis=0), *reductions, *ordered]

    return trace(body, TensorType(DType.f32, (length,)), TensorType(DType.i64, (length,)))


def long_inputs(length):
    random = np.random.default_rng(0)
    return [np.float32(random.integers(1, 4, length)), random.integers(-1, 8, length)]


@pytest.mark.parametrize("length", [random_graphs.N, 8209], ids=str)
def test_loops_in_stages_keep_their_results(length):
    graph = long_loops(length)
    rewritten = pipeline.run_passes(graph, pipeline.passes_for("vulkan"))
    for inputs in map(long_inputs, [length] if isinstance(length, int) else [1, 5, 8209]):
        assert_agree(evaluated(rewritten, inputs), evaluated(graph, inputs))


@pytest.mark.slow
def test_a_loop_may_be_longer_than_a_thread_runs(gpu):
    graph, inputs = long_loops(70_001), long_inputs(70_001)
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


@pytest.mark.parametrize("combine", [None, "add", "max"])
@pytest.mark.parametrize("count", [random_graphs.N - 1, 128], ids=str)
def test_a_scatter_by_sorting_keeps_its_result(count, combine):
    graph = wide_scatter(count, combine)
    rewritten = pipeline.run_passes(graph, pipeline.passes_for("vulkan"))
    assert not any(node.op is prims.scatter for node in rewritten.walk())
    for inputs in map(wide_inputs, [count] if isinstance(count, int) else [0, 1, 77]):
        assert_agree(evaluated(rewritten, inputs), evaluated(graph, inputs))


def wide_scatter(count, combine):
    def body(table, rows, updates):
        rows, updates = (ops.narrow(each, 0, 1, count) for each in (rows, updates))
        return prims.scatter(
            table, rows, updates, accumulate=bool(combine), combine=combine or "add"
        )

    shapes = (DType.f32, (9, 768)), (DType.i32, (count + 1,)), (DType.f32, (count + 1, 768))
    return trace(body, *(TensorType(*each) for each in shapes))


def wide_inputs(count):
    random = np.random.default_rng(0)
    table, updates = (np.float32(random.integers(1, 9, (rows, 768))) for rows in (9, count + 1))
    return [table, np.int32(random.choice([-1, 0, 2, 3, 8, 9], count + 1)), updates]


@pytest.mark.slow
def test_a_scatter_of_wide_rows(gpu):
    graph, inputs = wide_scatter(128, "add"), wide_inputs(128)
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


def test_threads_do_not_race(gpu):
    def body(x, y):
        wide = ops.reshape(ops.convert(x, DType.f64), (52, 16))
        return [prims.matmul(wide, y), x / ops.sum_(x * x, [1], keep=True)]

    graph = trace(body, TensorType(DType.f32, (2, 26, 16)), TensorType(DType.f64, (16, 16)))
    inputs = [
        each.dtype.cast(np.random.default_rng(0).normal(size=each.shape)) for each in graph.inputs
    ]
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs), [False, False])


@pytest.mark.parametrize("length", [random_graphs.N, 27], ids=str)
@pytest.mark.slow
def test_no_thread_gets_a_whole_tile(gpu, length):
    def body(x, y, z):
        return [prims.matmul(x, y), ops.sum_(z, [1])]

    shapes = (32, 2, 2048), (32, 2048, length), (64, 1024, length)
    graph = trace(body, *(TensorType(DType.f32, each) for each in shapes))
    random = np.random.default_rng(0)
    inputs = [
        np.float32(random.integers(0, 3, each.resolved_shape({"n": 27})))
        for each in graph.input_types
    ]
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


def test_a_wide_product_of_symbolic_height(gpu):
    types = TensorType(DType.f32, (random_graphs.N, 8)), TensorType(DType.f32, (8, 128))
    graph, inputs = (
        trace(prims.matmul, *types),
        [np.ones(s, np.float32) for s in [(5, 8), (8, 128)]],
    )
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


def test_a_symbolic_count_is_compared_rightly(gpu):
    def body(x):
        return ops.convert(ops.iota(x.shape, 0) >= 32, DType.i32)

    graph = trace(body, TensorType(DType.f32, (random_graphs.N,)))
    assert compiled(graph, [np.zeros(34, np.float32)], gpu)[0][0].tolist() == [0] * 32 + [1] * 2


def test_each_call_copies_from_its_own_input(gpu):
    run = Program(trace(lambda x: ops.reshape(x, (2, 2)), TensorType(DType.i32, (4,))), gpu).bind()
    results = [run([Buffer.copy_of(np.full(4, n, np.int32))])[0][0] for n in range(5)]
    assert [each.array[1, 1] for each in results] == list(range(5))


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.slow
def test_a_random_graph(gpu, symbolic):
    case = random_graphs.random_case(0, steps=5, strands=4, symbolic=symbolic)
    result = compiled(pipeline.optimize(case.graph), case.inputs, gpu)
    assert_agree(result, evaluated(case.graph, case.inputs), case.is_exact)


@pytest.mark.parametrize("rows", [3, random_graphs.N], ids=["fixed", "symbolic"])
def test_each_arm_of_a_choice_reads_its_own_tensor(gpu, rows):
    def pairs(z):
        return prims.complex_(prims.imag(z) * 2, prims.real(z) + 1)

    graph = trace(pairs, TensorType(DType.c64, (rows, 4)))
    inputs = [np.arange(24, dtype=np.float32).view(np.complex64).reshape(3, 4)]
    assert_agree(compiled(pipeline.optimize(graph), inputs, gpu), evaluated(graph, inputs))
