"""Which values of a fused graph share a buffer, and in what order its kernels must run."""

from collections import defaultdict
from collections.abc import Iterable

from pyxc.ir import prims
from pyxc.ir.builder import building, emit
from pyxc.ir.graph import Graph, Node, Value
from pyxc.lower.codegen.templates import TEMPLATES
from pyxc.lower.machines import Machine
from pyxc.support.ordering import in_dependency_order

# Their result is their first operand's buffer.
VIEWS = (prims.reshape, prims.after, prims.donate)
# A sort has this many scratch buffers beside its operands and results.
_MAX_SCRATCH_BUFFERS = 2


def buffer_of(value: Value) -> Value:
    """The input or the result whose buffer holds this value."""
    while value.node and value.node.op in VIEWS:
        value = value.node.operands[0]
    return value


def allocation_of(value: Value) -> Value:
    """The same, followed back through writes in place to the value that first filled the buffer."""
    value = buffer_of(value)
    while value.node and value.node.op in prims.WRITES:
        value = buffer_of(value.node.operands[0])
    return value


def is_dispatch(node: Node | None) -> bool:
    return node is not None and node.op in TEMPLATES


def waits_of(dispatch: Node) -> list[Value]:
    """The values that it does not read, and must come after."""
    marker = dispatch.operands[0].made_by(prims.after) if dispatch.operands else None
    return list(marker.operands[1:]) if marker else []


class Hazards:
    """The readers of each buffer, and the dependencies that keep a write from overtaking them."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self._graph, self._machine = graph, machine
        self._position = {node: at for at, node in enumerate(graph.nodes)}
        self._successors: defaultdict[Node, list[Node]] = defaultdict(list)
        self._waits: defaultdict[Node, list[Node]] = defaultdict(list)
        self._is_in_order = True
        self.readers: defaultdict[Value, list[Node]] = defaultdict(list)
        self.returned = [buffer_of(each) for each in graph.outputs]
        for node in graph.nodes:
            for operand in node.operands:
                if operand.node:
                    self._successors[operand.node].append(node)
                if node.op not in VIEWS:
                    self.readers[buffer_of(operand)].append(node)

    def try_to_order(self, buffer: Value, writer: Node) -> bool:
        """Makes `writer` wait for every other reader of the buffer, if that can be done."""
        readers = [each for each in dict.fromkeys(self.readers[buffer]) if each is not writer]
        # A loop, a branch or a barrier may pass the buffer on as its own result.
        if buffer in self.returned or not all(map(is_dispatch, readers)):
            return False
        is_forward = all(self._position[each] < self._position[writer] for each in readers)
        if not (is_forward and self._is_in_order) and self._reaches(writer, readers):
            return False
        waits = [each for each in readers if not self._reaches(each, [writer])]
        held = len(writer.operands) + len(writer.results) + len(waits_of(writer))
        room = self._machine.max_buffers - _MAX_SCRATCH_BUFFERS - held - len(self._waits[writer])
        if waits and (len(waits) > room or not writer.operands):
            return False
        self._waits[writer] += waits
        for each in waits:
            self._successors[each].append(writer)
        self._is_in_order &= is_forward
        return True

    def _reaches(self, source: Node, targets: Iterable[Node]) -> bool:
        wanted, seen, queue = set(targets), {source}, [source]
        limit = max(map(self._position.__getitem__, wanted), default=-1)
        for node in queue:
            for successor in self._successors[node]:
                if successor in wanted:
                    return True
                is_too_late = self._is_in_order and self._position[successor] > limit
                if not (is_too_late or successor in seen):
                    seen.add(successor)
                    queue.append(successor)
        return False

    def ordered(self) -> Graph:
        """The graph, with an `after` on the first operand of each kernel that has to wait."""
        old = self._graph
        if not any(self._waits.values()):
            return old
        graph = Graph(old.inputs, parameters=old.parameters)
        renamed = {each: each for each in old.inputs}

        def needs(node: Node) -> list[Node]:
            return [*(each.node for each in node.operands if each.node), *self._waits[node]]

        with building(graph):
            for node in in_dependency_order(old.nodes, needs):
                operands = [renamed[each] for each in node.operands]
                if waits := self._waits[node]:
                    earlier = [*waits_of(node), *(each.results[0] for each in waits)]
                    operands[0] = prims.after(operands[0], *map(renamed.__getitem__, earlier))
                copy = Node(node.op, operands, node.attributes, node.result_types, node.location)
                renamed.update(zip(node.results, emit(copy), strict=True))
        graph.outputs = [renamed[each] for each in old.outputs]
        return graph
