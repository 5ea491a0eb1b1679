"""Kernel templates. Each schedules one kind of graph node as functions of the loop IR."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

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
from pyxc.lower.codegen.templates.gpu import attention as gpu_attention
from pyxc.lower.codegen.templates.gpu import fused as gpu_fused
from pyxc.lower.codegen.templates.gpu import recurrence as gpu_recurrence
from pyxc.lower.codegen.templates.gpu import scans as gpu_scans
from pyxc.lower.codegen.templates.gpu import scatter as gpu_scatter
from pyxc.lower.codegen.templates.gpu import sort as gpu_sort
from pyxc.lower.codegen.tuning import machine_for
from pyxc.lower.machines import Machine


class Template(NamedTuple):
    """On a GPU a node may take several stages. Only the last writes its results."""

    one_stage: Callable[[Builder, Node], Function]
    on_a_gpu: Callable[[Machine, Node], list[Function]] | None = None


# The ops that read their operands through views. Fusion wraps each in a `strided` kernel.
_STRIDED: dict[Op | ForeignOp, Template] = {
    prims.chained_matmul: Template(attention.chained_matmul, gpu_attention.chained_matmul),
    prims.recurrence: Template(recurrence.recurrence, gpu_recurrence.recurrence),
}
_OTHERS: dict[Op | ForeignOp, Template] = {
    prims.kernel: Template(fused.kernel, gpu_fused.kernel),
    prims.copy: Template(copies.copy),
    prims.concatenate: Template(copies.concatenate),
    prims.write_box: Template(copies.write_box),
    prims.scatter: Template(scatter.scatter, gpu_scatter.scatter),
    prims.cumsum: Template(scans.scan, gpu_scans.scan),
    prims.scan: Template(scans.scan, gpu_scans.scan),
    prims.reduce: Template(scans.reduce, gpu_scans.reduce),
    prims.sort: Template(sort.sort, gpu_sort.sort),
    prims.top_k: Template(top_k.top_k, gpu_sort.top_k),
}
# The ops whose nodes are dispatched.
TEMPLATES = frozenset({prims.strided, *_OTHERS})


def loops_for(node: Node, machine: Machine) -> list[Function]:
    """The node's stages, in the order in which they run."""
    if node.op is not prims.strided:
        template = _OTHERS[node.op]
    elif (op := node["body"].nodes[-1].op) in _STRIDED:
        template = _STRIDED[op]
    else:
        raise IRError(f"a strided kernel cannot hold {op.name}")
    if machine.gpu and template.on_a_gpu:
        stages = template.on_a_gpu(machine, node)
    else:
        stages = [template.one_stage(Builder(machine), node)]
    for function in stages:
        verify(function, machine)
    return stages


class Templates:
    """Builds each distinct fused kernel once. A model's layers repeat them."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._built = machine, dict[Hashable, list[Function]]()

    def loops_for(self, node: Node) -> list[Function]:
        # A fused kernel's loops depend on nothing but its attributes.
        key = (node.op, attributes_key(node)) if node.op in (prims.kernel, prims.strided) else node
        if key not in self._built:
            self._built[key] = loops_for(node, machine_for(node, self._machine))
        return self._built[key]
