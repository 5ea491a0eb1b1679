"""Facts that cross the borders of regions."""

from pyxc.ir import ops, prims
from pyxc.ir.analysis import Dependence, Liveness, Ranges, Source
from pyxc.ir.analysis.ranges import range_of
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType

FLAG, NUMBER = TensorType(DType.i1, ()), TensorType(DType.i32, ())


def loop(step, *state):
    types = [each.type for each in state]
    condition = trace(lambda count, *_: count < 5, *types)
    return prims.while_.apply(*state, condition=condition, body=trace(step, *types))


def branch(flag, x):
    regions = {"then": trace(lambda y: y & 3, NUMBER), "otherwise": trace(lambda y: y & 7, NUMBER)}
    return prims.if_(flag, x, **regions)


def test_a_branch_gives_the_hull_of_both_sides():
    assert Ranges()[trace(branch, FLAG, NUMBER).outputs[0]] == (0, 7)


def test_a_loop_widens_only_what_keeps_growing():
    graph = trace(lambda: loop(lambda i, x: (i + 1, i & 3), *[ops.scalar(3, DType.i32)] * 2))
    growing, masked = (Ranges()[output] for output in graph.outputs)
    assert (growing, masked) == (range_of(DType.i32), (0, 3))


def test_a_result_depends_on_the_flag_that_picks_it():
    graph = trace(branch, FLAG, NUMBER)
    graph.parameters = frozenset({1})
    assert Dependence(graph)[graph.outputs[0]] is Source.INPUTS
    graph.parameters = frozenset({0, 1})
    assert Dependence(graph)[graph.outputs[0]] is Source.PARAMETERS


def test_state_is_live_if_it_reaches_a_result_on_any_later_trip():
    def shift(i, a, b, c, idle):
        return i + 1, b, c, c, idle + a

    graph = trace(lambda *state: loop(shift, *state)[1], *[NUMBER] * 5)
    assert [Liveness(graph)[each] for each in graph.inputs] == [True, True, True, True, False]


def test_nested_loops_settle_together():
    """Solving each loop afresh on every sweep of the next would take 2**40 sweeps."""

    def nest(depth, count):
        return loop(lambda i: nest(depth - 1, i + 1), count) if depth else [count]

    graph = trace(lambda: nest(40, ops.scalar(0, DType.i32)))
    assert Ranges()[graph.outputs[0]] == range_of(DType.i32)
    assert Liveness(graph)[graph.nodes[0].result]
