"""The host code that pyxc plans agrees with the evaluator, as the code that IREE plans does."""

import numpy as np
import pytest

from pyxc.compiler.program import Program, compile_graph
from pyxc.ir.evaluator import evaluate
from pyxc.ir.text import parse
from pyxc.lower import pipeline
from pyxc.runtime import executable
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.executable import Executable
from pyxc.runtime.packing import packed_for
from pyxc.runtime.targets import TARGETS

EVERY_KIND_OF_RESULT = """
graph(%x: f32[SIZE, 20], parameter %w: f32[20, 20], parameter %b: f32[20], %rows: i64[SIZE]) {
  %t = transpose %w, order=[1, 0]
  %p = matmul %x, %t
  %q = matmul %p, %t
  %s = scatter %q, %rows, %x, accumulate=true
  %c = constant [1.0, 2.0, 3.0] : f32[3]
  %d = neg %b
  %one = constant 1 : u8[]
  %ones = broadcast %one, shape=[5], axes=[]
  return %s, %s, %c, %x, %b, %d, %ones
}"""


def assert_runs(text, emit, is_planned):
    graph, sources = pipeline.optimize(parse(text)), []
    binary = compile_graph(graph, "cpu", lambda *x: sources.append(emit(*x)) or sources[-1])
    assert ["pyxc.planned" in each for each in sources] == [is_planned]
    random, types = np.random.default_rng(0), graph.input_types
    inputs = [x.dtype.cast(random.integers(0, 7, x.resolved_shape({"n": 7}))) for x in types]
    buffers = dict(enumerate(map(Buffer.copy_of, inputs)))
    run = Program(binary).bind([buffers.pop(at) for at in sorted(graph.parameters)])
    for _ in range(2):
        results, _ = run(list(buffers.values()))
        assert [x.array.tolist() for x in results] == [x.tolist() for x in evaluate(graph, inputs)]


@pytest.mark.parametrize("size", ["7", "n"])
@pytest.mark.parametrize("emit", [pipeline.module_to_run, pipeline.iree_stablehlo])
def test_every_kind_of_result(size, emit):
    assert_runs(EVERY_KIND_OF_RESULT.replace("SIZE", size), emit, emit is pipeline.module_to_run)


def test_a_kernel_fills_where_the_pattern_is_too_long():
    text = """graph(%x: f32[2]) {
      %one = constant 1 : i64[]
      %ones = broadcast %one, shape=[5000], axes=[]
      return %ones }"""
    assert_runs(text, pipeline.module_to_run, is_planned=True)


def test_a_weight_that_is_read_twice_is_packed_once():
    graph = pipeline.optimize(parse(EVERY_KIND_OF_RESULT.replace("SIZE", "64")))
    call, *_ = pipeline.run_passes(graph, pipeline.passes_for("cpu")).nodes
    assert sum(each.size >= 20 * 20 for each in call.results) == 1


def test_programs_share_a_packed_weight_only_if_it_is_the_same_one(monkeypatch):
    made = []
    monkeypatch.setattr(
        executable, "packed_for", lambda *x: made.append(packed_for(*x)) or made[-1]
    )
    random = np.random.default_rng(0)
    first, second = (Buffer.copy_of(random.integers(0, 7, (40, 40)).astype("f")) for _ in range(2))

    def product(rows, transposes, weight, *others):
        """The weight comes after the other parameters, which nothing reads."""
        declared = "".join(f"parameter %other{at}: f32[40, 40], " for at in range(len(others)))
        text = f"""graph({declared}parameter %w: f32[40, 40], %x: f32[{rows}, 40]) {{
          %y = matmul %x, %w, transpose_y={str(transposes).lower()}
          return %y }}"""
        run = Program(compile_graph(pipeline.optimize(parse(text)), "cpu")).bind([*others, weight])
        x = random.integers(0, 7, (64, 40)).astype("f")
        (y,), _ = run([Buffer.copy_of(x)])
        wanted = x @ (weight.array.T if transposes else weight.array)
        assert y.array.tolist() == wanted.tolist()
        return made[-1]

    packed = product(64, True, first)
    assert len(packed) == 1
    assert product("n", True, first, second) == packed
    assert product(64, True, second) != packed
    assert product(64, False, first) != packed


def test_one_buffer_may_be_two_parameters():
    text = """graph(parameter %v: f32[2, 3], parameter %w: f32[2, 3], %x: f32[2, 3]) {
      %rows = constant [1, 1] : i64[2]
      %first = scatter %v, %rows, %v, accumulate=true
      %second = scatter %w, %rows, %w, accumulate=true
      %y = mul %first, %x
      %z = add %second, %x
      return %y, %z }"""
    graph, ones = pipeline.optimize(parse(text)), Buffer.copy_of(np.ones((2, 3), "f"))
    binary = compile_graph(graph, "cpu")
    loaded = Executable(binary.code, TARGETS["cpu"])
    assert len(set(packed_for(loaded.recipes, [ones] * 2, loaded.device))) == 2
    results, _ = Program(binary).bind([ones, ones])([ones])
    assert [each.array[:, 0].tolist() for each in results] == [[1, 3], [2, 4]]
