"""The in-place analysis. After it, every `scatter` and `write_box` may overwrite its operand."""

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite, with_original
from pyxc.lower import machines
from pyxc.lower.bufferization.aliases import Hazards, buffer_of, is_dispatch
from pyxc.lower.bufferization.donation import grant_donations


def bufferize(graph: Graph, machine: machines.Machine = machines.DEFAULT) -> Graph:
    """Copies each operand that a write cannot overwrite, and orders the rest after its readers."""
    shared = _shared_writes(graph, Hazards(graph, machine))

    @with_original
    def write_to_a_copy(node: Node, original: Node) -> Replacement:
        if original not in shared:
            return None
        assert isinstance(node.op, Primitive)
        return node.op(prims.copy(node.operands[0]), *node.operands[1:], **node.attributes)

    def in_regions(region: Graph) -> Graph:
        return bufferize(region, machine)

    graph = rewrite(graph, write_to_a_copy, in_regions=in_regions)
    hazards = Hazards(graph, machine)
    if _shared_writes(graph, hazards):
        # A copy is one more reader, which a later write may be unable to wait for.
        return bufferize(graph, machine)
    return grant_donations(hazards.ordered(), machine)


def _shared_writes(graph: Graph, hazards: Hazards) -> set[Node]:
    """Those that need a copy. Of several writes to one buffer, the last may have it."""
    shared, claimed = set(), set()
    for write in (node for node in reversed(graph.nodes) if node.op in prims.WRITES):
        buffer, *others = map(buffer_of, write.operands)
        is_owned = is_dispatch(buffer.node) and buffer not in claimed and buffer not in others
        if is_owned and hazards.try_to_order(buffer, write):
            claimed.add(buffer)
        else:
            shared.add(write)
    return shared
