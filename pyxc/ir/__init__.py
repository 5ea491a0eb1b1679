"""pyxc's SSA IR: types, graphs, primitives, passes and the reference evaluator."""

from pyxc.ir import graph, ops

graph.define_operators(ops.elementwise)
