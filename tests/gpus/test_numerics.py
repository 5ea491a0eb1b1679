"""The accuracy of functions on each GPU target, and what drivers have got wrong."""

import functools
import math
from pathlib import Path

import numpy as np
import pytest

from pyxc.compiler.program import Program
from pyxc.errors import IRError
from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.lower.machines import LLVMPIPE
from pyxc.runtime.buffers import Buffer
from tests.ir import random_graphs
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.lower.workarounds import ablation

GRAPHS = sorted(Path(__file__).with_name("graphs").glob("*.pxir"))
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


@pytest.mark.slow
def test_a_loop_may_be_longer_than_a_thread_runs(gpu):
    graph, inputs = long_loops(70_001), long_inputs(70_001)
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))


def test_a_loop_that_the_software_driver_would_cut_short_is_refused():
    types = TensorType(DType.f32, (1024, 1 << 18)), TensorType(DType.f32, (1 << 18, 1024))
    with pytest.raises(IRError, match="llvmpipe stops at 65535"):
        pipeline.module_to_run(trace(prims.matmul, *types), pipeline.Backend("vulkan", LLVMPIPE))


@pytest.mark.slow
@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
def test_a_graph_that_a_driver_or_iree_has_got_wrong(gpu, path):
    ablation.assert_agrees(path, gpu, seed=0)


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
