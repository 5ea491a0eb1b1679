"""Fusion: partitions a graph into kernels, whose intermediate values stay out of memory."""

from pyxc.ir.graph import Graph
from pyxc.lower import machines
from pyxc.lower.fusion.planner import Planner


def fuse_kernels(graph: Graph, machine: machines.Machine = machines.DEFAULT) -> Graph:
    """Fuses matmuls, reductions, elementwise ops and layout ops into kernels."""
    return Planner(graph, machine).fused()
