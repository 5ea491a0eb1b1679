"""A bundle's tables agree with the evaluator, on any graph."""

import contextlib

import numpy as np
import pytest

from pyxc.errors import IRError
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.primitive import PRIMITIVES
from pyxc.ir.text import parse
from pyxc.ir.types import TensorType
from pyxc.lower import machines, pipeline
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.host.commands import Copy, Dispatch
from pyxc.lower.host.control import Label, steps_of
from pyxc.runtime import targets
from tests.bundle.random_bundles import assert_bundle_agrees
from tests.ir.random_graphs import Case, control, random_case
from tests.lower.codegen import random_writes

LOOP = """
graph(%count: i64[], %a: f32[n, 4], %b: f32[n, 4]) {
  %zero = constant 0 : i64[]
  %i, %last, %x, %y = while %zero, %count, %a, %b
    condition(%i: i64[], %last: i64[], %x: f32[n, 4], %y: f32[n, 4]) {
      %more = less %i, %last
      return %more }
    body(%i: i64[], %last: i64[], %x: f32[n, 4], %y: f32[n, 4]) {
      %zero = constant 0 : i64[]
      %one = constant 1 : i64[]
      %next = add %i, %one
      %row = read_box %x, %i, %zero, shape=[1, 4]
      %twice = add %row, %row
      %new = write_box %x, %twice, %next, %zero
      %sums = cumsum %x, axis=0
      return %next, %last, RESULTS }
  return %x, %y, %last
}"""
# A write in place, two values that swap, and writes whose old value is still needed.
CARRIED = ["%new, %y", "%y, %x", "%new, %x", "%new, %sums", "%y, %new", "%new, %new"]


@pytest.fixture(params=["c", "wasm"])
def host(request, needs, monkeypatch):
    needs(*(["cc", "make"] if request.param == "c" else ["node"]))
    name = targets.full_name("cpu")
    monkeypatch.setitem(targets.BUNDLED, name, targets.BUNDLED[name][-1:])
    return request.param


def writes_under_control(seed):
    moves = [*random_writes.MOVES, *[control] * 4]
    return random_case(seed, 9, symbolic=seed % 2, moves=moves, kind=random_writes.Tables)


def test_random_graphs(host, tmp_path):
    assert_bundle_agrees([random_case(seed) for seed in range(16)], host, tmp_path)


def test_random_writes_in_loops_and_branches(host, tmp_path):
    assert_bundle_agrees(list(map(writes_under_control, range(8))), host, tmp_path)


def test_what_a_loop_carries(host, tmp_path):
    tables = np.arange(40, dtype=np.float32).reshape(2, 5, 4)
    graphs = [parse(LOOP.replace("RESULTS", each)) for each in CARRIED]
    cases = [Case(x, [np.array(count), *tables], None) for x in graphs for count in (0, 3)]
    assert_bundle_agrees(cases, host, tmp_path)


def test_a_loop_that_writes_rows_copies_no_table():
    graph = pipeline.optimize(parse(LOOP.replace("RESULTS", CARRIED[0])))
    graph = pipeline.run_passes(graph, pipeline.passes_for("cpu"))
    results = [Value(each.type) for each in graph.outputs]
    steps = steps_of(graph, graph.inputs, results, Templates(machines.DEFAULT))
    start, end = (at for at, step in enumerate(steps) if isinstance(step, Label))
    names = [x.function.name for x in steps[start:end] if isinstance(x, Dispatch)]
    assert [name.split("_")[0] for name in names if not name.startswith("map")] == ["write"]
    assert all(x.writes[0].type.is_static for x in steps[start:end] if isinstance(x, Copy))


def test_every_float16_converts_exactly(host, tmp_path):
    graph = parse("""graph(%x: f16[65536], %y: f32[n]) {
      %wide = convert %x, dtype=f32
      %narrow = convert %y, dtype=f16
      return %wide, %narrow }""")
    every = np.arange(65536, dtype=np.uint16).view(np.float16)
    bits = every.astype(np.float32).view(np.int32)
    near = (bits[:, None] + np.int32([0, 1, 0xFFF, 0x1000, 0x1001])).view(np.float32).ravel()
    ties = (np.arange(2048, dtype=np.float32) + 0.5) * 2.0**-24
    floats = np.concatenate([near, ties, np.nextafter(ties, 1), np.float32([1e5, -3e38, 1e-30])])
    assert_bundle_agrees([Case(graph, [every, floats], None)], host, tmp_path)


def test_every_elementwise_primitive(host, tmp_path):
    """Some of them need the C library, of which WebAssembly has only what the runtime gives it."""
    numbers = np.array([0, -0.0, 1, -1, 0.3, -2.5, 3, 7, 40, np.inf, -np.inf, np.nan])

    def each_op(x, y):
        for op in filter(lambda op: op.is_elementwise, PRIMITIVES.values()):
            for operands in [x], [x, y]:
                with contextlib.suppress(IRError):
                    yield op(*operands)

    cases = []
    for dtype in (DType.f16, DType.f32, DType.f64, DType.i32, DType.i64):
        # An integer's quotient by 0 is unspecified.
        seconds = numbers if dtype.is_float else np.arange(-5, 19, 2)
        inputs = [dtype.cast(each.ravel()) for each in np.meshgrid(numbers, seconds)]
        graph = trace(lambda *x: list(each_op(*x)), *[TensorType(dtype, (144,))] * 2)
        assert len(graph.outputs) > 15
        cases.append(Case(graph, inputs, [not x.dtype.is_inexact for x in graph.outputs]))
    assert_bundle_agrees(cases, host, tmp_path)
