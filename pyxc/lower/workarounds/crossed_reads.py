"""Keeping a reduction apart from a consumer that reads it along two different axes."""

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.workarounds.barriers import REDUCTIONS, finished_first

_TILED = (*REDUCTIONS, prims.matmul)


def isolate_crossed_reads(graph: Graph) -> Graph:
    """IREE fuses `s[:, None] + s` into the sum `s`, and reads parts that it has not computed."""
    crossed = _read_in_two_ways(graph)
    # `rewrite` hands its rules new nodes, in the order of the old ones.
    originals = (node for node in graph.nodes if node.op in _TILED)

    @on(*_TILED)
    def finish_first(node: Node) -> Replacement:
        return finished_first(node) if next(originals) in crossed else None

    return rewrite(graph, finish_first, in_regions=isolate_crossed_reads)


def _read_in_two_ways(graph: Graph) -> set[Node]:
    crossed: set[Node] = set()
    # For each value, the reductions fused into it, each with a hash of the moves on the way.
    routes: dict[Value, dict[Node, int]] = {}
    for node in graph.nodes:
        if node.op in _TILED:
            routes |= {result: {node: 0} for result in node.results if result.size != 1}
        elif node.op in (prims.broadcast, prims.transpose):
            move, before = _move_of(node), routes.get(node.operands[0], {})
            routes[node.result] = {root: hash((way, move)) for root, way in before.items()}
        elif node.op is prims.reshape or getattr(node.op, "is_elementwise", False):
            merged = routes[node.result] = {}
            for operand in node.operands:
                for root, way in routes.get(operand, {}).items():
                    if merged.setdefault(root, way) != way:
                        crossed.add(root)
    return crossed


def _move_of(node: Node) -> object:
    return node.op, node.result.shape, node["axes" if node.op is prims.broadcast else "order"]
