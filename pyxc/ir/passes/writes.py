"""Passes over chains of dynamic slice updates, which is what functionalized view writes become."""

from collections import Counter
from collections.abc import Iterator

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.boxes import Box, Span, are_disjoint, box_of, place_within
from pyxc.ir.passes.editing import substitute
from pyxc.ir.rewrite import Replacement, on, rewrite

# How many other writes a read or a write is compared with. This keeps the passes linear.
MAX_COMPARED = 16


def forward_writes(graph: Graph) -> Graph:
    """Reads a block from the value that was written or concatenated there."""
    return rewrite(graph, _read_what_was_written, _drop_write_of_what_is_there)


def drop_overwritten_writes(graph: Graph) -> Graph:
    """Drops each write that a later one covers before anything reads it."""
    graph = rewrite(graph, in_regions=drop_overwritten_writes)
    overwritten = _overwritten_writes(graph)
    replacements: dict[Value, Value] = {}
    kept = []
    for node in graph.nodes:
        if node in overwritten:
            replacements[node.result] = replacements.get(node.operands[0], node.operands[0])
        else:
            kept.append(node)
    return substitute(Graph(graph.inputs, kept, graph.outputs, graph.parameters), replacements)


def _overwritten_writes(graph: Graph) -> set[Node]:
    writes = [node for node in graph.nodes if node.op is prims.write_box]
    if len(writes) < 2:
        return set()
    uses = Counter([*graph.outputs, *(each for node in graph.nodes for each in node.operands)])
    never_read: dict[Value, list[Box]] = {}
    overwritten = set()
    for write in reversed(writes):
        box, later = box_of(write), never_read.pop(write.result, [])
        if any(place_within(box, each) is not None for each in later):
            overwritten.add(write)
        else:
            later = [box, *later[: MAX_COMPARED - 1]]
        if uses[write.operands[0]] == 1:
            never_read[write.operands[0]] = later
    return overwritten


@on(prims.slice_, prims.read_box)
def _read_what_was_written(node: Node) -> Replacement:
    wanted = box_of(node)
    for _, (box, piece) in zip(range(MAX_COMPARED), _pieces(node.operands[0]), strict=False):
        if (start := place_within(wanted, box)) is not None:
            return ops.slice_box(piece, start, node.result.shape, node.attributes.get("step"))
        if not are_disjoint(wanted, box):
            break
    return None


def _pieces(x: Value) -> Iterator[tuple[Box, Value]]:
    """The values that were put into blocks of `x`, the latest first."""
    while write := x.made_by(prims.write_box):
        x, update = write.operands[:2]
        yield box_of(write), update
    if (padded := x.made_by(prims.pad)) and not any(padded["between"]):
        yield tuple(map(Span, padded["low"], padded.operands[0].shape)), padded.operands[0]
    elif joined := x.made_by(prims.concatenate):
        start: list[Dim] = [0] * x.rank
        for part in joined.operands:
            yield tuple(map(Span, start, part.shape)), part
            start[joined["axis"]] += part.shape[joined["axis"]]


@on(prims.write_box)
def _drop_write_of_what_is_there(node: Node) -> Replacement:
    x, update = node.operands[:2]
    read = update.made_by(prims.read_box) or update.made_by(prims.slice_)
    return x if read and read.operands[0] is x and box_of(read) == box_of(node) else None
