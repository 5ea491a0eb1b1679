"""Guards that keep a graph inside its buffers, for sizes that no trace has validated."""

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Graph
from pyxc.ir.shape_env import assume_less


def guard_bounds(graph: Graph) -> None:
    """Assumes what the type rules leave unproven: sizes are not negative, and slices fit."""
    limits: set[tuple[Dim, Dim]] = set()
    for node in graph.walk():
        limits |= {(0, size) for each in node.results for size in each.shape}
        whole = node.operands[0].shape if node.operands else ()
        if node.op is prims.slice_:
            cuts = zip(node["start"], node["shape"], node["step"], whole, strict=True)
            for start, count, step, size in cuts:
                limits |= {(0, start), (start + (count - 1) * step + 1, size)}
        elif node.op is prims.read_box:
            limits |= set(zip(node["shape"], whole, strict=True))
        elif node.op is prims.write_box:
            limits |= set(zip(node.operands[1].shape, whole, strict=True))
        elif node.op in (prims.convolution, prims.max_pool):
            limits |= {(1, size) for size in node.results[0].shape}
    for low, high in limits:
        assume_less(low, high + 1)
