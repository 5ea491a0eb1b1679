"""The kernels and the other nodes of a graph, and the order in which they can run."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pyxc.ir import ops
from pyxc.ir.analysis import Source
from pyxc.ir.builder import building, emit
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.locations import Location
from pyxc.ir.passes.subexpressions import attributes_key
from pyxc.ir.shape_env import estimate
from pyxc.lower.fusion import expressions
from pyxc.lower.fusion.groups import Group
from pyxc.lower.machines import Machine
from pyxc.support.ordering import in_dependency_order

# A kernel with more transitive users than this is too far back to be worth fusing into.
_MAX_FOLLOWERS = 64
# Reading a buffer of up to this many elements a second time costs little.
_MAX_CACHED_ELEMENTS = 1 << 15


@dataclass(eq=False)
class _Step:
    work: Group | Node
    number: int
    source: Source
    location: Location | None
    reads_memory: bool = False
    needs: dict["_Step", None] = field(default_factory=dict)
    users: list["_Step"] = field(default_factory=list)


class Schedule:
    """Its values stand for buffers: the graph's inputs, and what its steps materialize."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self._graph, self.machine = graph, machine
        self._steps: list[_Step] = []
        self._producer: dict[Value, _Step] = {}
        self._last_maps: dict[Value, _Step] = {}
        self._weights = {graph.inputs[position] for position in graph.parameters}
        self._read_elsewhere: set[Value] = set()
        # The source location of the node being planned.
        self.location: Location | None = None

    def source_of(self, expression: Value) -> Source:
        nodes = expressions.nodes_of(expression)
        if any(node.symbolic_attributes for node in nodes):
            return Source.INPUTS
        buffers = (view.operands[0] for view in expressions.reads_of(expression))
        return max(map(self._source_of_buffer, buffers), default=Source.CONSTANTS)

    def _source_of_buffer(self, buffer: Value) -> Source:
        if buffer in self._producer:
            return self._producer[buffer].source
        return Source.PARAMETERS if buffer in self._weights else Source.INPUTS

    def materialize(self, member: Value) -> Value:
        """Returns a buffer for `member`, fusing it into a producer as an epilogue if possible."""
        result, source = Value(member.type), self.source_of(member)
        buffers = [view.operands[0] for view in expressions.reads_of(member)]
        producers = {self._producer[each] for each in buffers if each in self._producer}
        candidates = sorted(producers, key=lambda each: -each.number)
        for step in (*candidates, *self._siblings(member, buffers)):
            # Work that depends only on weights is done at load, so it gets its own kernels.
            if isinstance(step.work, Node) or step.source is not source:
                continue
            # If a kernel has no inputs, IREE gives all of its results the value of the first.
            if (
                step.reads_memory
                and step.work.accepts(member)
                and not _may_lead_to(step, producers)
            ):
                step.work.add(result, member)
                break
        else:
            step = self._add_step(Group.around(self.machine, result, member), source)
        self._connect(step, buffers, [result])
        if isinstance(step.work, Group) and step.work.columns is None:
            self._last_maps.update(dict.fromkeys(buffers, step))
        return result

    def _siblings(self, member: Value, buffers: Sequence[Value]) -> Iterator[_Step]:
        """Candidates for horizontal fusion: elementwise kernels that read the same large buffer."""
        if expressions.work_in(member) and member.node and expressions.is_work(member.node):
            for buffer in buffers:
                is_streamed = (
                    buffer.size == member.size and estimate(buffer.size) > _MAX_CACHED_ELEMENTS
                )
                step = self._last_maps.get(buffer) if is_streamed else None
                if step and isinstance(step.work, Group) and step.work.columns is None:
                    yield step

    def keep(self, node: Node, buffers: Sequence[Value], source: Source) -> list[Value]:
        """Adds an unfused node that reads `buffers`. Returns the buffers of its results."""
        pairs = zip(buffers, node.operands, strict=True)
        operands = [ops.reshape(buffer, old.shape) for buffer, old in pairs]
        kept = Node(node.op, operands, node.attributes, node.result_types)
        # Fresh values keep fused expressions from looking through a buffer to its producer.
        kept.results = tuple(Value(type_) for type_ in node.result_types)
        step = self._add_step(kept, source)
        self._connect(step, buffers, kept.results)
        return list(kept.results)

    def _add_step(self, work: Group | Node, source: Source) -> _Step:
        self._steps.append(_Step(work, len(self._steps), source, self.location))
        return self._steps[-1]

    def _connect(self, step: _Step, reads: Iterable[Value], writes: Iterable[Value]) -> None:
        for buffer in reads:
            step.reads_memory = True
            producer = self._producer.get(buffer, step)
            if producer is not step:
                self._read_elsewhere.add(buffer)
                step.needs[producer] = None
                producer.users.append(step)
        self._producer.update(dict.fromkeys(writes, step))

    def graph(self, outputs: Sequence[Value]) -> Graph:
        """The graph that returns these buffers, in the shapes of the old graph's outputs."""
        old = self._graph
        graph = Graph(list(old.inputs), parameters=old.parameters)
        real = {each: each for each in old.inputs}
        self._read_elsewhere.update(outputs)
        at_load: dict[Hashable, list[Value]] = {}

        def operand(value: Value) -> Value:
            """A buffer, a reshaped buffer or a splat, as a value of the new graph."""
            if value in real:
                return real[value]
            if (splat := ops.splat_of(value)) is not None:
                return ops.full(value.type, splat)
            assert value.node is not None
            return ops.reshape(operand(value.node.operands[0]), value.shape)

        for step in in_dependency_order(self._steps, lambda step: step.needs):
            work, first = step.work, len(graph.nodes)
            with building(graph):
                if isinstance(work, Node):
                    operands = list(map(operand, work.operands))
                    node = Node(work.op, operands, work.attributes, work.result_types)
                    real.update(zip(work.results, emit(node), strict=True))
                elif results := [each for each in work.members if each in self._read_elsewhere]:
                    made = work.emit(results, real)
                    if step.source is Source.PARAMETERS:
                        # A weight that several matmuls read is packed once.
                        kernel = graph.nodes[-1]
                        key = (kernel.operands, attributes_key(kernel))
                        made = at_load.setdefault(key, made)
                    real.update(zip(results, made, strict=True))
            for node in graph.nodes[first:]:
                node.location = step.location
        with building(graph):
            pairs = zip(outputs, old.outputs, strict=True)
            graph.outputs = [ops.reshape(operand(new), each.shape) for new, each in pairs]
        return graph


def _may_lead_to(step: _Step, others: set[_Step]) -> bool:
    """Whether one of `others` may depend on `step`, so that fusing could create a cycle."""
    followers, stack = set[_Step](), [step]
    while stack:
        for user in stack.pop().users:
            if user in others or len(followers) > _MAX_FOLLOWERS:
                return True
            if user not in followers:
                followers.add(user)
                stack.append(user)
    return False
