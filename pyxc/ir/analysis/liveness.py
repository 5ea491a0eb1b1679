"""Which values an output or a check depends on."""

from collections.abc import Sequence

from pyxc.ir.analysis.dataflow import Backward
from pyxc.ir.graph import Graph, Node


class Liveness(Backward[bool]):
    """True for each live value. A loop's state that feeds only itself is dead."""

    follows_steering = True
    unread = False

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, of_outputs=True)

    def join(self, first: bool, second: bool) -> bool:
        return first or second

    def transfer(self, node: Node, results: Sequence[bool]) -> bool:
        return node.op.has_effect or any(results)
