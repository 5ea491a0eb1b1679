"""`--check` catches a wrong pass, and passes the right ones."""

import numpy as np
import pytest

from pyxc.ir import ops, prims
from pyxc.ir.evaluator import evaluate
from pyxc.ir.rewrite import on, rewrite
from pyxc.ir.text import parse, to_text
from pyxc.lower import extensions
from tests.ir import random_graphs
from tests.opt.commands import pyxc_opt

GRAPH = """\
graph(%x: f32[n, 16], %i: i32[16], %p: i1[]) {
  %zero = constant 0.0 : f32[]
  %zeros = broadcast %zero, shape=[n, 16], axes=[]
  %sum = add %x, %zeros
  %difference = sub %x, %x
  %e = exp %x
  %size = abs %i
  check %p, error="IndexError", message="out of range"
  return %sum, %difference, %e, %size
}
"""


@pytest.mark.parametrize(
    ("op", "mistake", "message"),
    [
        (prims.add, lambda node: node.operands[0], "was 0.0, and is now -0.0"),
        (prims.sub, lambda node: ops.full(node.result.type, 0), "was nan, and is now 0.0"),
        (prims.exp, lambda node: prims.exp(node.operands[0]) * 1.001, "output 2 at [0, 0] was"),
        (prims.abs_, lambda node: node.operands[0], "output 3 at"),
        (prims.check, lambda node: (), "it gave IndexError: out of range, and now values"),
    ],
)
def test_it_names_the_first_wrong_pass(monkeypatch, op, mistake, message):
    def wrong(graph):
        return rewrite(graph, on(op)(mistake))

    monkeypatch.setitem(extensions.passes, "wrong", wrong)
    status, out, err = pyxc_opt("--check", "--pass-pipeline=cse,wrong,dce,wrong", stdin=GRAPH)
    assert (status, out) == (1, "")
    assert "error: wrong (pass 2) changed the result" in err
    assert message in err


def test_rounding_that_the_graph_magnifies_is_no_change(monkeypatch):
    text = """
    graph(%x: f32[64, 7]) {
      %sum = reduce_sum %x, axes=[1]
      %count = constant 7.0 : f32[]
      %counts = broadcast %count, shape=[64], axes=[]
      %mean = div %sum, %counts
      %means = broadcast %mean, shape=[64, 7], axes=[0]
      %centered = sub %x, %means
      %noise = reduce_sum %centered, axes=[1]
      %large = constant 1e9 : f32[]
      %scale = broadcast %large, shape=[64], axes=[]
      %loud = mul %noise, %scale
      return %loud
    }"""

    def by_reciprocal(graph):
        return rewrite(graph, on(prims.div)(lambda node: node.operands[0] * (1 / node.operands[1])))

    monkeypatch.setitem(extensions.passes, "by-reciprocal", by_reciprocal)
    x = np.random.default_rng(0).normal(size=(64, 7)).astype(np.float32)
    before, after = (evaluate(g, [x])[0] for g in (parse(text), by_reciprocal(parse(text))))
    assert np.abs(before - after).max() > 1
    assert pyxc_opt("--check", "--pass-pipeline=by-reciprocal", stdin=text).err == ""


def test_checks_that_become_an_output_are_no_change():
    assert pyxc_opt("--check", "-O", "--target=cpu", stdin=GRAPH).status == 0


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_the_real_passes_change_nothing(seed):
    moves = [move for move in random_graphs.MOVES if move is not random_graphs.check]
    text = to_text(random_graphs.random_case(seed, strands=2, moves=moves).graph)
    status, _, err = pyxc_opt("--check", "-O", "--target=cpu", stdin=text)
    assert (status, err) == (0, "")


@pytest.mark.parametrize(
    ("body", "obstacle"),
    [
        ('%f = xor %p, %p\ncheck %f, error="IndexError", message="never"', "IndexError: never"),
        ("%big = iota size=99999999999, dtype=i64", "more than 134,217,728 elements"),
        (
            "%t = equal %p, %p\n%r = while %t\n"
            "condition(%p: i1[]) { return %p }\nbody(%p: i1[]) { return %p }",
            "a loop runs more than 1000 times",
        ),
    ],
)
def test_it_fails_if_it_could_compare_nothing(body, obstacle):
    status, _, err = pyxc_opt("--check", "--cse", stdin=f"graph(%p: i1[]) {{\n{body}\nreturn\n}}")
    assert status == 1
    assert "found no random input that the graph runs on" in err
    assert obstacle in err
