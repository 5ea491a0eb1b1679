"""Decides which values are materialized. The rest are fused into their consumers."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from pyxc.ir import ops, passes, prims
from pyxc.ir.analysis import Dependence, Source
from pyxc.ir.builder import building
from pyxc.ir.graph import ForeignOp, Graph, Node, Op, Value
from pyxc.ir.locations import Location, source_of
from pyxc.ir.primitive import Primitive
from pyxc.lower.fusion import depthwise, expressions, matmuls, selections
from pyxc.lower.fusion.access import Access
from pyxc.lower.fusion.groups import SPARE_BUFFERS
from pyxc.lower.fusion.materializer import Materializer
from pyxc.lower.fusion.schedule import Schedule
from pyxc.lower.fusion.strided import STRIDED, reads_halves, strided_kernel
from pyxc.lower.fusion.support import REDUCTIONS, can_fuse, fill_pattern
from pyxc.lower.machines import Machine

_MAX_WORK = 96
_MAX_BUFFERS = 8
# Arithmetic is cheaper than memory traffic, so up to this many ops are recomputed for each user.
_MAX_REPEATED_WORK = 40
# The parts of a concatenation are all computed for each element of the result.
_MAX_WORK_IN_A_PART = 2
# Each of these costs tens of instructions.
_SLOW = (prims.exp, prims.log, prims.erf, prims.tanh)
_MATMULS = (prims.matmul, prims.packed_matmul)
_MARKERS = (prims.barrier, prims.copy, prims.after)


class Planner:
    """`outer` is the location of the node that holds the graph, if that is a region."""

    def __init__(self, graph: Graph, machine: Machine, outer: Location | None = None) -> None:
        self._graph, self._machine, self._outer = graph, machine, outer
        self._schedule = Schedule(graph, machine)
        self._memory = Materializer(self._schedule)
        self._sources = Dependence(graph)
        self._fusible = set(filter(can_fuse, graph.nodes))
        self._expressions: dict[Value, Value] = {}
        # The buffers of the values that no fused kernel computes.
        self._given = {each: each for each in graph.inputs}
        self._users = defaultdict[Value, set[Node]](set)
        for node in graph.nodes:
            for operand in node.operands:
                self._users[operand].add(node)
        kept = (node for node in graph.nodes if not (node in self._fusible or node.op in STRIDED))
        whole = [*graph.outputs, *(each for node in kept for each in node.operands)]
        readers = [
            x for x in graph.nodes if x.op in STRIDED or (x.op in _MATMULS and x in self._fusible)
        ]
        factors = [
            _narrowed(each) if reads_halves(machine, node) else each
            for node in readers
            for each in (node.operands if node.op in STRIDED else node.operands[:1])
        ]
        # These must be materialized anyway. Doing it at once lets all their users read the buffer.
        self._needed_in_order = {_before(each, lambda op: op is prims.reshape) for each in whole}
        self._needed = {_before(each, lambda op: op.is_layout) for each in (*whole, *factors)}

    def fused(self) -> Graph:
        with building(Graph(), self._located):
            for node in self._graph.nodes:
                self._turn_to(node)
                if node in self._fusible:
                    self._expressions[node.result] = self._fuse_or_materialize(
                        node, self._expression_for(node)
                    )
                else:
                    self._keep(node)
            outputs = []
            for output in self._graph.outputs:
                self._turn_to(output.node)
                outputs.append(self._buffer(output))
        return passes.eliminate_dead_code(self._schedule.graph(outputs))

    def _turn_to(self, node: Node | None) -> None:
        own = node.location if node else None
        self._schedule.location = own if source_of(own) else self._outer or own

    def _located(self, node: Node) -> Sequence[Value]:
        node.location = self._schedule.location
        return node.results

    def _keep(self, node: Node) -> None:
        # Such an `after` keeps the work on a weight from moving to load time.
        is_delay = node.op is prims.after and self._sources[node.operands[0]] is Source.PARAMETERS
        if node.op in _MARKERS and not is_delay:
            # Kernels are opaque to later passes, and bufferization inserts its own markers again.
            (x, *_), result = node.operands, node.result
            if ops.splat_of(x) is None:
                self._given[result] = self._buffer(x)
            else:
                self._expressions[result] = self._of(x)
            return
        source = max((self._sources[each] for each in node.results), default=Source.INPUTS)
        changed = node
        if node.op in STRIDED:
            changed = strided_kernel(self._memory, node, list(map(self._of, node.operands)))
            buffers = list(changed.operands)
        else:
            buffers = [self._buffer(each) for each in node.operands]
        if node.op in prims.WRITES and ops.splat_of(buffers[0]) is not None:
            # Filling the destination in a kernel avoids the copy that a constant would need.
            buffers[0] = self._schedule.materialize(self._of(node.operands[0]))
        if node.op in (prims.while_, prims.if_):
            machine, outer = self._machine, self._schedule.location
            fused = {name: Planner(g, machine, outer).fused() for name, g in node.regions.items()}
            changed = Node(node.op, node.operands, fused, node.result_types)
        results = self._schedule.keep(changed, buffers, source)
        self._given.update(zip(node.results, results, strict=True))

    def _buffer(self, value: Value) -> Value:
        if value in self._given:
            return self._given[value]
        is_splat = value.type.is_static and ops.splat_of(value) is not None
        is_fill = is_splat and (not value.rank or value.type.is_empty or fill_pattern(value))
        return value if is_fill else self._memory.buffer(self._of(value))

    def _of(self, value: Value) -> Value:
        if value not in self._expressions:
            self._expressions[value] = expressions.load(self._given[value])
        return self._expressions[value]

    def _fuse_or_materialize(self, node: Node, expression: Value) -> Value:
        """Returns the expression to keep it fused, or else materializes it and returns a load."""
        value, nodes = node.result, expressions.nodes_of(expression)
        work = sum(map(expressions.is_work, nodes))
        if work == 0:
            return expression
        if value in self._needed_in_order:
            return self._memory.contiguous(expression)
        reads = list(filter(expressions.is_read, nodes))
        is_large = work > _MAX_WORK or len({view.operands[0] for view in reads}) > _MAX_BUFFERS
        streams = {view.operands[0] for view in reads if Access.of(view).footprint == value.size}
        is_costly = work > _MAX_REPEATED_WORK or (len(streams) > 1 and value.size != 1)
        is_shared = len(self._users[value]) > 1
        if is_shared and not is_costly and any(each.op in _SLOW for each in nodes):
            is_costly = self._is_sole_consumer(value)
        if value in self._needed or is_large or (is_costly and is_shared):
            return self._memory.computed(expression, value.shape)
        return expression

    def _is_sole_consumer(self, value: Value) -> bool:
        """Whether storing it spares storing the buffer that it comes from, as no one else reads it.

        That is so for an activation in inference, and not in training.
        """
        fused, stack = {value: None}, [value]
        while stack:
            # So long a chain is not one activation, and following it would take quadratic time.
            if len(fused) > _MAX_WORK:
                return False
            node = stack.pop().node
            if node and (node.op.is_elementwise or node.op.is_layout):
                fresh = (
                    x for x in node.operands if x not in fused and not x.made_by(prims.broadcast)
                )
                stack += (operands := list(fresh))
                fused |= dict.fromkeys(operands)
        nodes = {each.node for each in fused}
        return all(self._users[each] <= nodes for each in list(fused)[1:])

    def _expression_for(self, node: Node) -> Value:
        op, memory, result = node.op, self._memory, node.result
        self._limit_buffers(node.operands)
        operands = [self._of(each) for each in node.operands]
        assert isinstance(op, Primitive)
        if op.is_elementwise:
            return op(*operands, **node.attributes)
        if op is prims.constant:
            return ops.full(result.type.with_shape([1]), node["value"].reshape(()))
        if op is prims.dimension:
            return ops.full(result.type.with_shape([1]), node["size"])
        if op is prims.iota:
            return expressions.load(op(**node.attributes))
        if op is prims.matmul:
            return matmuls.lower_matmul(memory, node, *operands)
        if op is prims.packed_matmul:
            return matmuls.lower_packed_matmul(memory, node, *operands)
        if op is prims.reduce_sum and not self._machine.gpu:
            convolved = depthwise.lower_depthwise(memory, node, self._of)
            if convolved is not None:
                return convolved
        if op in REDUCTIONS:
            assert isinstance(op, prims.Reduction)
            return memory.reduced(op, operands[0], node.operands[0].shape, node["axes"])
        if op.is_layout:
            return self._rearranged(node, operands[0])
        return self._selected(node, operands)

    def _limit_buffers(self, operands: Sequence[Value]) -> None:
        """Materializes operands until one kernel can take all the buffers that they read."""
        limit = self._machine.max_buffers - SPARE_BUFFERS
        if len(operands) * _MAX_BUFFERS <= limit:
            return
        reads = {
            x: {view.operands[0] for view in expressions.reads_of(self._of(x))} for x in operands
        }
        for value in sorted(reads, key=lambda each: -len(reads[each])):
            if len(set[Value]().union(*reads.values())) <= limit:
                return
            self._expressions[value] = self._memory.computed(self._of(value), value.shape)
            reads[value] = {value}

    def _rearranged(self, node: Node, expression: Value) -> Value:
        (old,), size = node.operands, node.result.size
        if node.op is prims.reshape:
            return expression
        # A bounds test for each element costs less than a padded copy.
        if node.op is prims.patches and not old.made_by(prims.pad):
            expression = self._memory.computed(expression, old.shape)
        elif node.op is prims.broadcast and size != old.size:
            expression = self._memory.cheap_to_broadcast(expression, old.shape, size // old.size)
            self._expressions[old] = expression
        return self._memory.aligned(
            expression, lambda x: expressions.rearranged(x, size, lambda access: access.after(node))
        )

    def _selected(self, node: Node, operands: list[Value]) -> Value:
        memory, shape = self._memory, list(node.operands[0].shape)
        if node.op is prims.concatenate:
            parts, axis = list(map(self._light, node.operands)), node["axis"]
            lengths = [each.shape[axis] for each in node.operands]
            return selections.joined(memory, parts, node.result.shape, axis, lengths)
        x = self._light(node.operands[0])
        if node.op is prims.gather:
            return selections.gathered(memory, x, shape, operands[1])
        for axis, size in enumerate(node.result.shape):
            if node.op is prims.pad:
                low, high = node["low"][axis], node["high"][axis]
                x = selections.padded(memory, x, operands[1], shape, axis, low, high)
            else:
                x = selections.shifted(memory, x, shape, axis, operands[1 + axis], size)
            shape[axis] = size
        return x

    def _light(self, value: Value) -> Value:
        if expressions.work_in(self._of(value)) > _MAX_WORK_IN_A_PART:
            self._expressions[value] = self._memory.computed(self._of(value), value.shape)
        return self._of(value)


def _narrowed(value: Value) -> Value:
    narrow = expressions.half_source(_before(value, lambda op: op.is_layout))
    return value if narrow is None else narrow


def _before(value: Value, is_skipped: Callable[[Op | ForeignOp], bool]) -> Value:
    while value.node and is_skipped(value.node.op):
        value = value.node.operands[0]
    return value
