"""Cuts a graph into kernels: loop nests that keep their intermediate values out of memory."""

from pyxc.ir.graph import Graph
from pyxc.lower.fusion.planner import Planner


def fuse_kernels(graph: Graph) -> Graph:
    """Joins products, reductions, elementwise ops and moves into kernels."""
    return Planner(graph).fused()
