"""pyxc's SSA IR: types, graphs, primitives, passes and the reference evaluator."""
