"""A bufferized graph with loops and branches, as one list of commands and jumps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.lower.bufferization.aliases import allocation_of
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.host.commands import Command, Copy, Dispatch, commands_for, has_commands


@dataclass(eq=False)
class Label:
    """A place to jump to. It reads the buffers that must not be reused before it."""

    reads: Sequence[Value] = field(default_factory=list)
    writes: Sequence[Value] = ()


class Jump(NamedTuple):
    """If it reads a flag, it jumps only when that is false."""

    target: Label
    reads: Sequence[Value] = ()
    writes: Sequence[Value] = ()


Step: TypeAlias = Command | Label | Jump


def steps_of(
    graph: Graph, inputs: Sequence[Value], results: Sequence[Value], templates: Templates
) -> list[Step]:
    """The steps that compute `results` from `inputs`, each of which stands for a buffer."""
    steps: list[Step] = []
    _Region(graph, inputs, steps, templates).put_outputs_in(results)
    return steps


def _source_of(value: Value) -> Value:
    """The value that first filled this one's buffer, which a barrier or a loop may pass on."""
    while node := (value := allocation_of(value)).node:
        at = node.results.index(value)
        if not (node.op is prims.barrier or (node.op is prims.while_ and _is_invariant(node, at))):
            break
        value = node.operands[at]
    return value


def _is_invariant(loop: Node, at: int) -> bool:
    body: Graph = loop["body"]
    return _source_of(body.outputs[at]) is body.inputs[at]


def _needless_copy(body: Graph, at: int) -> Node | None:
    """The copy that starts a loop's writes to a carried value, if the old value is then dead."""
    copy, old = _source_of(body.outputs[at]).made_by(prims.copy), body.inputs[at]
    if copy is None or _source_of(copy.operands[0]) is not old:
        return None
    later = [x for node in body.nodes[body.nodes.index(copy) + 1 :] for x in node.operands]
    returned = list(map(_source_of, body.outputs))
    is_dead = old not in [*map(_source_of, later), *returned]
    return copy if is_dead and returned.count(copy.result) == 1 else None


class _Region:
    """One use of a graph. `_buffers` has the buffer of each value that fills one."""

    def __init__(
        self, graph: Graph, inputs: Sequence[Value], steps: list[Step], templates: Templates
    ) -> None:
        self._graph, self._steps, self._templates = graph, steps, templates
        self._buffers = dict(zip(graph.inputs, inputs, strict=True))

    def put_outputs_in(self, results: Sequence[Value], skipped: Sequence[Node] = ()) -> None:
        """An output is made right there, unless it is an input, a constant or returned twice."""
        pairs = list(zip(map(_source_of, self._graph.outputs), results, strict=True))
        for source, result in pairs:
            if not source.made_by(prims.constant):
                self._buffers.setdefault(source, result)
        for node in self._graph.nodes:
            if node not in skipped:
                self._add(node)
        for source, result in pairs:
            self._copy(self._buffer(source), result)

    def _buffer(self, value: Value) -> Value:
        if (source := _source_of(value)).made_by(prims.constant):
            return source
        return self._buffers.setdefault(source, Value(source.type))

    def _each_buffer(self, values: Sequence[Value]) -> list[Value]:
        return list(map(self._buffer, values))

    def _copy(self, source: Value, target: Value) -> None:
        if source is not target and not target.type.is_empty:
            self._steps.append(Copy([source], [target]))

    def _inner(self, region: Graph, inputs: Sequence[Value]) -> "_Region":
        return _Region(region, inputs, self._steps, self._templates)

    def _add(self, node: Node) -> None:
        if node.op is prims.while_:
            self._loop(node)
        elif node.op is prims.if_:
            self._branch(node)
        elif has_commands(node):
            self._steps += map(self._on_buffers, commands_for(node, self._templates))
        elif node.op is not prims.barrier and not all(x.type.is_empty for x in node.results):
            raise IRError(f"no kernel computes {node.op.name}")

    def _on_buffers(self, command: Command) -> Command:
        changes = {"reads": command.reads, "writes": command.writes}
        if isinstance(command, Dispatch):
            changes["bindings"] = command.bindings
        replaced: Mapping[str, object] = {k: self._each_buffer(v) for k, v in changes.items()}
        return command._replace(**replaced)  # type: ignore[arg-type]

    def _branch(self, node: Node) -> None:
        (flag, *operands), results = map(self._each_buffer, (node.operands, node.results))
        otherwise, end = Label(), Label()
        self._steps.append(Jump(otherwise, [flag]))
        self._inner(node["then"], operands).put_outputs_in(results)
        self._steps += [Jump(end), otherwise]
        self._inner(node["otherwise"], operands).put_outputs_in(results)
        self._steps.append(end)

    def _loop(self, node: Node) -> None:
        body, condition = node["body"], node["condition"]
        state, flag = self._each_buffer(node.results), Value(condition.outputs[0].type)
        for operand, buffer in zip(self._each_buffer(node.operands), state, strict=True):
            self._copy(operand, buffer)
        start, end = Label(), Label(state)
        self._steps.append(start)
        self._inner(condition, state).put_outputs_in([flag])
        self._steps.append(Jump(end, [flag]))
        # The body may read any old value to its end, so the new ones have buffers of their own.
        copies = [_needless_copy(body, at) for at in range(len(state))]
        new = [
            buffer if copies[at] or _is_invariant(node, at) else Value(buffer.type)
            for at, buffer in enumerate(state)
        ]
        self._inner(body, state).put_outputs_in(new, skipped=list(filter(None, copies)))
        for source, buffer in zip(new, state, strict=True):
            self._copy(source, buffer)
        self._steps += [Jump(start), end]
