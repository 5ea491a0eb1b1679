"""Kernel templates. Each schedules one kind of graph node as a function of the loop IR."""

from collections.abc import Callable, Hashable

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.graph import ForeignOp, Node, Op
from pyxc.ir.passes.subexpressions import attributes_key
from pyxc.lower.codegen.loops.builder import Builder
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.loops.verifier import verify
from pyxc.lower.codegen.templates import (
    attention,
    copies,
    fused,
    recurrence,
    scans,
    scatter,
    sort,
    top_k,
)
from pyxc.lower.machines import Machine

# The ops that read their operands through views. Fusion wraps each in a `strided` kernel.
_STRIDED: dict[Op | ForeignOp, Callable[[Builder, Node], Function]] = {
    prims.chained_matmul: attention.chained_matmul,
    prims.recurrence: recurrence.recurrence,
}


def _strided(b: Builder, kernel: Node) -> Function:
    op = kernel["body"].nodes[-1].op
    if op not in _STRIDED:
        raise IRError(f"a strided kernel cannot hold {op.name}")
    return _STRIDED[op](b, kernel)


# A node of each of these ops is one dispatch.
TEMPLATES: dict[Op | ForeignOp, Callable[[Builder, Node], Function]] = {
    prims.kernel: fused.kernel,
    prims.strided: _strided,
    prims.copy: copies.copy,
    prims.concatenate: copies.concatenate,
    prims.write_box: copies.write_box,
    prims.scatter: scatter.scatter,
    prims.cumsum: scans.scan,
    prims.scan: scans.scan,
    prims.reduce: scans.reduce,
    prims.sort: sort.sort,
    prims.top_k: top_k.top_k,
}


def loops_for(node: Node, machine: Machine) -> Function:
    function = TEMPLATES[node.op](Builder(machine), node)
    verify(function, machine)
    return function


class Templates:
    """Builds each distinct fused kernel once. A model's layers repeat them."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._built = machine, dict[Hashable, Function]()

    def loops_for(self, node: Node) -> Function:
        # A fused kernel's loops depend on nothing but its attributes.
        key = (node.op, attributes_key(node)) if node.op in (prims.kernel, prims.strided) else node
        if key not in self._built:
            self._built[key] = loops_for(node, self._machine)
        return self._built[key]
