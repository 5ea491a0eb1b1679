"""Graphs that IREE got wrong, or could not compile, until a rewrite or an emitter rule helped.

`test_workarounds.py` shows that each rewrite is needed.
"""

import random

import numpy as np
import pytest

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph
from pyxc.ir.library.counting import repeat
from pyxc.ir.text import parse
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import N, random_array

GRAPHS = {
    "scatters of computed updates": """graph(%x: i16[4], %rows: i64[n], %fill: i16[]) {
      %table = mul %x, %x
      %one = slice %table, start=[1], shape=[1], step=[1]
      %row = convert %one, dtype=i64
      %y = scatter %table, %row, %one, accumulate=false
      %many = broadcast %fill, shape=[n], axes=[]
      %z = scatter %x, %rows, %many, accumulate=true
      return %y, %z }""",
    "a scan of bytes": """graph(%x: u8[3, 4]) {
      %zero = constant 0 : u8[]
      %y = scan %x, %zero, axis=1
        body(%a: u8[], %b: u8[]) {
          %larger = max %a, %b
          return %larger }
      return %y }""",
    "a loop that counts from a constant": """graph(%x: i64[n]) {
      %zero = constant 0 : i64[]
      %count, %y = while %zero, %x
        condition(%i: i64[], %a: i64[n]) {
          %three = constant 3 : i64[]
          %more = less %i, %three
          return %more }
        body(%j: i64[], %b: i64[n]) {
          %one = constant 1 : i64[]
          %next = add %j, %one
          %doubled = add %b, %b
          return %next, %doubled }
      %square = mul %count, %count
      return %square, %y }""",
    "a kernel that reads nothing": """graph(%x: i64[2, 2000], %y: i64[2, 2000]) {
      %zero = constant 0 : i64[]
      %range = iota size=2000, dtype=i64
      %counted = reshape %range, shape=[1, 2000]
      %squares = mul %counted, %counted
      %cubes = mul %squares, %counted
      %first = write_box %x, %squares, %zero, %zero
      %second = write_box %y, %cubes, %zero, %zero
      return %first, %second }""",
    "a sort at load": """graph(%x: i64[5], parameter %w: i64[5]) {
      %sorted = sort %w, axis=0, descending=false
      %y = add %x, %sorted
      return %y }""",
    "a branch at load": """graph(%x: i32[4], parameter %w: i32[4], parameter %flag: i1[]) {
      %chosen = if %flag, %w
        then(%a: i32[4]) {
          %squares = mul %a, %a
          return %squares }
        otherwise(%b: i32[4]) {
          %negated = neg %b
          return %negated }
      %y = add %x, %chosen
      return %y }""",
    "product with a column": """graph(%x: f32[5, 10], %pairs: f32[10, 2]) {
      %column = slice %pairs, start=[0, 1], shape=[10, 1], step=[1, 1]
      %y = matmul %x, %column
      return %y }""",
    "reversal of a column": """graph(%pairs: f32[250, 2]) {
      %column = slice %pairs, start=[0, 1], shape=[250, 1], step=[1, 1]
      %block = reshape %column, shape=[5, 10, 5]
      %y = reverse %block, axes=[1]
      return %y }""",
    "product of symbolic length": """graph(%query: f32[1, 1, 2], %keys: f32[1, n, 2]) {
      %y, %log_total = attention %query, %keys, %keys, scale=0.5, causal=true
      return %y, %log_total }""",
    "symbolic bytes": """graph(%x: u8[n, 4], parameter %w: u8[1, 4], %rows: i64[2], %at: i64[]) {
      %column = read_box %x, %at, %at, shape=[n, 1]
      %product = matmul %column, %w
      %written = write_box %product, %w, %at, %at
      %turned = reshape %written, shape=[4, n]
      %flipped = reverse %turned, axes=[1]
      %picked = gather %flipped, %rows
      %sums = cumsum %picked, axis=1
      %fill = constant 7 : u8[]
      %y = pad %sums, %fill, low=[1, 0], high=[0, n], between=[1, 1]
      return %y }""",
}


def assert_iree_agrees(graph, inputs):
    is_exact = [not output.dtype.is_float for output in graph.outputs]
    assert_agree(compiled(pipeline.optimize(graph), inputs), evaluated(graph, inputs), is_exact)


@pytest.mark.parametrize("text", GRAPHS.values(), ids=GRAPHS)
@pytest.mark.slow
def test_iree_agrees_with_the_evaluator(text):
    graph, rng = parse(text), random.Random(1)
    shapes = [(each.dtype, each.resolved_shape({"n": 5})) for each in graph.input_types]
    assert_iree_agrees(
        graph, [np.nan_to_num(random_array(rng, *each), posinf=1, neginf=-1) for each in shapes]
    )


@pytest.mark.parametrize("rows", [1, 2])
def test_a_reduction_of_constants_keeps_its_results_apart(rows):
    def best(x, i, y, j):
        wins = (x > y) | (ops.equal(x, y) & (i < j))
        return ops.where(wins, x, y), ops.where(wins, i, j)

    def argmax(x):
        identities = [ops.scalar(each, x.dtype) for each in (x.dtype.lowest, x.dtype.highest)]
        body = trace(best, *[identities[0].type] * 4)
        return prims.reduce.apply(x, ops.iota(x.shape, 0), *identities, axes=(0,), body=body)

    def twice(weight):
        values, places = argmax(prims.constant(value=np.array([[3, 3, -1]] * rows)))
        peak, place = argmax(places)
        return peak, values, place, ~weight

    graph = trace(twice, TensorType(DType.i64, (3, 4)))
    graph = Graph(graph.inputs, graph.nodes, graph.outputs, frozenset({0}))
    assert_iree_agrees(graph, [np.arange(12).reshape(3, 4)])


def _in_a_loop(flag, x, y):
    return repeat(3, lambda _, a, b: [a + b, a - b], [x, y])


def _in_a_branch(flag, x, y):
    changed, swapped = lambda a, b: [a + b, a * b], lambda a, b: [b, a]
    then, otherwise = (trace(each, x.type, y.type) for each in (changed, swapped))
    return [each + each for each in prims.if_.apply(flag, x, y, then=then, otherwise=otherwise)]


def _in_two_loops(flag, x, y):
    start = x * y
    return [*_in_a_loop(flag, start, start), *repeat(2, lambda _, a, b: [b, b + a], [start, start])]


@pytest.mark.parametrize("body", [_in_a_loop, _in_a_branch, _in_two_loops])
@pytest.mark.parametrize("flag", [False, True])
def test_symbolic_tensors_leave_a_region_whole(body, flag):
    block = TensorType(DType.i32, tuple(map(symbol, "abc")))
    x = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    graph = trace(body, TensorType(DType.i1, ()), block, block)
    assert_iree_agrees(graph, [np.array(flag), x, 100 - x])


def test_accumulate_in_f32():
    ones = DType.bf16.cast(np.ones(1024))
    graph = trace(lambda x: ops.sum_(x, [0]), TensorType(DType.bf16, ones.shape))
    assert compiled(graph, [ones])[0] == [1024]


def test_a_gather_from_a_table_that_turns_out_empty_gives_zeros():
    def from_the_tail(x, rows):
        return prims.gather(ops.narrow(x, 0, 1, N - 1), rows)

    graph = trace(from_the_tail, TensorType(DType.i64, (N,)), TensorType(DType.i64, (2,)))
    assert compiled(graph, [np.array([7]), np.array([0, 9])])[0][0].tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
def test_cos_and_tanh_are_accurate_at_every_size(dtype):
    limits = np.finfo(dtype.numpy)
    sizes = np.geomspace(1e-30, float(limits.max) / 2, 2000)
    x = dtype.cast(np.concatenate([sizes, -sizes, [0, limits.max, np.inf, np.nan]]))
    graph = trace(lambda x: [prims.cos(x), prims.tanh(x)], TensorType(dtype, x.shape))
    (cos, tanh), _ = compiled(graph, [x])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(cos, np.cos(x.astype(np.float64)), rtol=0, atol=2 * limits.eps)
    np.testing.assert_allclose(tanh, np.tanh(x.astype(np.float64)), rtol=8 * limits.eps)


def test_a_kernel_may_read_any_number_of_tensors():
    graph = trace(lambda *terms: sum(terms), *[TensorType(DType.f32, (4,))] * 70)
    inputs = [np.full(4, n, np.float32) for n in range(70)]
    assert_agree(compiled(graph, inputs), evaluated(graph, inputs))
