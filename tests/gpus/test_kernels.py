"""The GPU templates agree with the evaluator: in the loop interpreter, and on each GPU target."""

from functools import partial

import pytest

from pyxc.ir.dtypes import DType
from pyxc.lower import machines, pipeline
from pyxc.lower.machines import Tile
from pyxc.runtime.targets import TARGETS
from tests.gpus import kernel_cases as cases
from tests.ir import random_graphs
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import N
from tests.lower.codegen import random_kernels, random_writes
from tests.lower.codegen.interpreted import interpreted
from tests.lower.codegen.test_templates import templates_case

f16, bf16, f64, i64, u8 = DType.f16, DType.bf16, DType.f64, DType.i64, DType.u8


def each_case(*made):
    def name(each):
        arguments = [*each.args, *each.keywords.values()]
        return "-".join([each.func.__name__, *map(str, arguments)])

    return pytest.mark.parametrize("make", made, ids=name)


def tiny(machine):
    """With so few threads, small tensors need several workgroups and several stages."""
    tiles = {"matmul_tiles": (Tile(8, 16, 8, 2, 4),), "attention_tiles": (Tile(8, 8, 0, 2, 4),)}
    gpu = machine.gpu._replace(subgroup_size=min(2, machine.gpu.subgroup_size), **tiles)
    return machine._replace(max_threads=8, min_tasks=2, gpu=gpu._replace(busy_threads=64))


@each_case(
    partial(cases.matmuls, 19, 12, 20),
    partial(cases.matmuls, N, N, 17, n=9),
    partial(cases.convolution, 3),
    partial(cases.attention, 11, 19, 5, True),
    partial(cases.attention, N, N, 8, False, n=9, has_bias=True),
    partial(cases.reductions, 12, 44),
    partial(cases.reductions, 3, N, f64, n=21),
    partial(cases.scans, 3, 70),
    partial(cases.sorts, 2, 150, f16),
    partial(cases.top_k, 2, 200, 5),
    partial(cases.scatters, 3, 8),
    partial(cases.scatters, 70, 2),
    partial(cases.recurrence, 3, 5, 11),
)
@pytest.mark.parametrize("machine", [machines.SM_80, machines.VULKAN], ids=lambda x: x.name)
@pytest.mark.slow
def test_in_the_interpreter(make, machine):
    make().check(interpreted, tiny(machine))


@each_case(
    partial(cases.matmuls, 17, 40, 24, f16),
    partial(cases.matmuls, 17, 12, 24, tf32=True),
    partial(cases.attention, 19, 19, 8, True, bf16),
)
@pytest.mark.slow
def test_tensor_cores_in_the_interpreter(make):
    make().check(interpreted, machines.SM_80)


@pytest.mark.parametrize("machine", [machines.SM_80, machines.VULKAN], ids=lambda x: x.name)
def test_random_graphs_in_the_interpreter(machine):
    first = 8 * machines.GPUS.index(machine)
    for graph, inputs, is_exact in map(random_graphs.random_case, range(first, first + 8)):
        if not any(each.dtype.is_complex for each in graph.inputs + graph.outputs):
            result = interpreted(pipeline.optimize(graph), inputs, tiny(machine))
            assert_agree(result, evaluated(graph, inputs), is_exact)


@pytest.fixture(params=["own", "least"])
def target(gpu, request, monkeypatch):
    """With the card's own machine description, or the one that any card can run."""
    if request.param == "least":
        least = "sm_60" if gpu == "cuda" else "vulkan"
        variant = TARGETS[gpu].local_variant()._replace(machine=least)
        monkeypatch.setitem(TARGETS, gpu, TARGETS[gpu]._replace(variant_for=lambda _: variant))
    return gpu


@each_case(
    partial(cases.matmuls, 132, 40, 72, batch=(3,)),
    partial(cases.matmuls, 70, 48, 56, f16),
    partial(cases.attention, 70, 90, 64, True),
    partial(cases.attention, 80, 80, 32, False, f16, has_bias=True),
    partial(cases.reductions, 40, 1100),
    partial(cases.scans, 5, 1100),
    partial(cases.sorts, 3, 2500),
)
@pytest.mark.slow
def test_each_machine_description(make, target):
    make().check(compiled, target)


@each_case(
    partial(cases.matmuls, 33, 45, 51, bf16),
    partial(cases.matmuls, 30, 20, 18, f64),
    partial(cases.matmuls, 20, 4100, 12),
    partial(cases.matmuls, N, N, 40, f16, n=37),
    partial(cases.matmuls, 1, 300, 200, f16),
    partial(cases.matmuls, 70, 44, 36, tf32=True),
    partial(cases.convolution, 8, f16),
    partial(cases.attention, N, N, 20, True, bf16, n=75),
    partial(cases.attention, 40, 33, 128, False),
    partial(cases.reductions, 2, 300_007),
    partial(cases.reductions, N, 12, i64, n=9001),
    partial(cases.scans, 2, 270_001, i64),
    partial(cases.scans, N, 3, n=5000),
    partial(cases.sorts, 1, 40_000, f64),
    partial(cases.sorts, N, 5, u8, n=3000),
    partial(cases.top_k, 2, 50_257, 50),
    partial(cases.top_k, 3, N, 256, n=300),
    partial(cases.scatters, 3, 768),
    partial(cases.scatters, 70_001, 1),
    partial(cases.scatters, N, 6, n=3000),
    partial(cases.recurrence, 2, 3, 300),
    partial(cases.recurrence, N, N, 40),
)
@pytest.mark.slow
def test_each_schedule(make, gpu):
    make().check(compiled, gpu)


@pytest.mark.slow
def test_every_template(gpu):
    cases.Case(*templates_case(N)).check(compiled, gpu)


@pytest.mark.parametrize("source", [random_kernels, random_writes], ids=lambda x: x.__name__)
@pytest.mark.slow
def test_a_random_graph(source, gpu):
    graph, inputs, is_exact = source.random_case(0, source is random_writes)
    assert_agree(
        compiled(pipeline.optimize(graph), inputs, gpu), evaluated(graph, inputs), is_exact
    )
