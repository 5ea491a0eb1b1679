"""Decides which values are stored. Every other one is a formula, computed where it is used."""

from collections import Counter
from collections.abc import Callable

from pyxc.ir import ops, passes, prims
from pyxc.ir.analysis import Dependence, Source
from pyxc.ir.builder import building
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.lower.fusion import formulas, matmuls, selections
from pyxc.lower.fusion.access import Access
from pyxc.lower.fusion.schedule import Schedule
from pyxc.lower.fusion.storing import Store
from pyxc.lower.fusion.support import MOVES, REDUCTIONS, can_fuse

_MAX_WORK = 96
_MAX_BUFFERS = 8
# Arithmetic is cheaper than memory, so a value with several users is computed for each of them.
_MAX_REPEATED_WORK = 40
# The parts of a concatenation are all computed for each element of the result.
_MAX_WORK_IN_A_PART = 2


class Planner:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._schedule = Schedule(graph)
        self._store = Store(self._schedule)
        self._sources = Dependence(graph)
        self._fusible = set(filter(can_fuse, graph.nodes))
        self._formulas: dict[Value, Value] = {}
        # The buffers of the values that no kernel makes.
        self._given = {each: each for each in graph.inputs}
        self._uses = Counter(each for node in graph.nodes for each in set(node.operands))
        kept = (node for node in graph.nodes if node not in self._fusible)
        whole = [*graph.outputs, *(each for node in kept for each in node.operands)]
        factors = (node.operands[0] for node in self._fusible if node.op is prims.matmul)
        # Storing these as soon as they are made lets all their users read them.
        self._needed_in_order = {_before(each, {prims.reshape}) for each in whole}
        self._needed = {_before(each, MOVES) for each in (*whole, *factors)}

    def fused(self) -> Graph:
        with building(Graph()):
            for node in self._graph.nodes:
                self._schedule.location = node.location
                if node in self._fusible:
                    self._formulas[node.result] = self._settled(node, self._formula_for(node))
                else:
                    self._keep(node)
            outputs = [self._buffer(each) for each in self._graph.outputs]
        return passes.eliminate_dead_code(self._schedule.graph(outputs))

    def _keep(self, node: Node) -> None:
        buffers = [self._buffer(each) for each in node.operands]
        # IREE cannot see into a kernel in any case.
        if node.op is not prims.barrier or not self._schedule.is_from_kernel(buffers[0]):
            source = max((self._sources[each] for each in node.results), default=Source.INPUTS)
            buffers = self._schedule.keep(node, buffers, source)
        self._given.update(zip(node.results, buffers, strict=True))

    def _buffer(self, value: Value) -> Value:
        if value in self._given:
            return self._given[value]
        return value if ops.splat_of(value) is not None else self._store.buffer(self._of(value))

    def _of(self, value: Value) -> Value:
        if value not in self._formulas:
            self._formulas[value] = formulas.load(self._given[value])
        return self._formulas[value]

    def _settled(self, node: Node, formula: Value) -> Value:
        """The formula, or a view of its stored elements."""
        value, nodes = node.result, formulas.nodes_of(formula)
        work = sum(map(formulas.is_work, nodes))
        if work == 0:
            return formula
        if value in self._needed_in_order:
            return self._store.contiguous(formula)
        reads = list(filter(formulas.is_read, nodes))
        is_large = work > _MAX_WORK or len({view.operands[0] for view in reads}) > _MAX_BUFFERS
        streams = {view.operands[0] for view in reads if Access.of(view).footprint == value.size}
        is_costly = work > _MAX_REPEATED_WORK or (len(streams) > 1 and value.size != 1)
        if value in self._needed or is_large or (is_costly and self._uses[value] > 1):
            return self._store.computed(formula, value.shape)
        return formula

    def _formula_for(self, node: Node) -> Value:
        op, store, result = node.op, self._store, node.result
        operands = [self._of(each) for each in node.operands]
        assert isinstance(op, Primitive)
        if op.is_elementwise:
            return op(*operands, **node.attributes)
        if op is prims.constant:
            return ops.full(result.type.with_shape([1]), node["value"].reshape(()))
        if op is prims.dimension:
            return ops.full(result.type.with_shape([1]), node["size"])
        if op is prims.iota:
            return formulas.load(op(**node.attributes))
        if op is prims.matmul:
            return matmuls.multiplied(store, node, *operands)
        if op in REDUCTIONS:
            assert isinstance(op, prims.Reduction)
            return store.reduced(op, operands[0], node.operands[0].shape, node["axes"])
        if op in MOVES:
            return self._moved(node, operands[0])
        return self._selected(node, operands)

    def _moved(self, node: Node, formula: Value) -> Value:
        (old,), size = node.operands, node.result.size
        if node.op is prims.reshape:
            return formula
        # Testing each place against the borders costs less than a padded copy.
        if node.op is prims.patches and not old.made_by(prims.pad):
            formula = self._store.computed(formula, old.shape)
        elif node.op is prims.broadcast and size != old.size:
            formula = self._store.fit_to_repeat(formula, old.shape, size // old.size)
            self._formulas[old] = formula
        return self._store.aligned(formula, lambda x: formulas.moved(x, size, _move_of(node)))

    def _selected(self, node: Node, operands: list[Value]) -> Value:
        store, shape = self._store, list(node.operands[0].shape)
        if node.op is prims.concatenate:
            parts, axis = list(map(self._light, node.operands)), node["axis"]
            lengths = [each.shape[axis] for each in node.operands]
            return selections.joined(store, parts, node.result.shape, axis, lengths)
        x = self._light(node.operands[0])
        if node.op is prims.gather:
            return selections.gathered(store, x, shape, operands[1])
        for axis, size in enumerate(node.result.shape):
            if node.op is prims.pad:
                low, high = node["low"][axis], node["high"][axis]
                x = selections.padded(store, x, operands[1], shape, axis, low, high)
            else:
                x = selections.shifted(store, x, shape, axis, operands[1 + axis], size)
            shape[axis] = size
        return x

    def _light(self, value: Value) -> Value:
        if formulas.work_in(self._of(value)) > _MAX_WORK_IN_A_PART:
            self._formulas[value] = self._store.computed(self._of(value), value.shape)
        return self._of(value)


def _before(value: Value, moves: frozenset[Primitive] | set[Primitive]) -> Value:
    while value.node and value.node.op in moves:
        value = value.node.operands[0]
    return value


def _move_of(node: Node) -> Callable[[Access], Access]:
    shape = node.operands[0].shape
    if node.op is prims.transpose:
        return lambda access: access.transposed(shape, node["order"])
    if node.op is prims.broadcast:
        return lambda access: access.broadcast(node["shape"], node["axes"])
    if node.op is prims.reverse:
        return lambda access: access.reversed(shape, node["axes"])
    if node.op is prims.slice_:
        cuts = list(zip(node["start"], node["shape"], node["step"], strict=True))
        return lambda access: access.sliced(shape, cuts)
    return lambda access: access.windows(node)
