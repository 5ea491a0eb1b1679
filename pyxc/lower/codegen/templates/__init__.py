"""Kernel templates. Each schedules one kind of graph node as a function of the loop IR."""

from collections.abc import Callable

from pyxc.ir import prims
from pyxc.ir.graph import ForeignOp, Node, Op
from pyxc.lower.codegen.loops.builder import Builder
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.loops.verifier import verify
from pyxc.lower.codegen.templates import copies, fused, scans, scatter, sort
from pyxc.lower.machines import Machine

# A node of each of these ops is one dispatch.
TEMPLATES: dict[Op | ForeignOp, Callable[[Builder, Node], Function]] = {
    prims.kernel: fused.kernel,
    prims.copy: copies.copy,
    prims.concatenate: copies.concatenate,
    prims.write_box: copies.write_box,
    prims.scatter: scatter.scatter,
    prims.cumsum: scans.scan,
    prims.scan: scans.scan,
    prims.reduce: scans.reduce,
    prims.sort: sort.sort,
}


def loops_for(node: Node, machine: Machine) -> Function:
    function = TEMPLATES[node.op](Builder(machine), node)
    verify(function, machine)
    return function
