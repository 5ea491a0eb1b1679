"""Emits each node that has a template as an executable of IREE's, and a dispatch of it."""

import itertools
from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.types import TensorType
from pyxc.lower import machines
from pyxc.lower.bufferization.aliases import allocation_of, buffer_of, is_dispatch, waits_of
from pyxc.lower.codegen import mlir as loops_in_mlir
from pyxc.lower.codegen.loops.ir import Function, Space
from pyxc.lower.codegen.templates import Templates, loops_for
from pyxc.lower.stablehlo import mlir
from pyxc.lower.stablehlo.emitter import emits
from pyxc.lower.stablehlo.iree_form import IREE_RULES, IreeEmitter, signless
from pyxc.lower.stablehlo.mlir import Handle, attribute, ir


class KernelEmitter(IreeEmitter):
    """For a bufferized graph. It states each update in place to IREE as a tied operand."""

    # The attribute lets the runtime compile the kernels apart from the host code.
    header = "module attributes {pyxc.kernels} {\n"

    def __init__(self, target: str, machine: machines.Machine) -> None:
        super().__init__(target)
        self._templates = Templates(machine)
        # The values whose buffers a later write takes over, and the caller's buffer for some.
        self._overwritten: set[Value] = set()
        self._placed: dict[Value, Handle] = {}
        self._tags = itertools.count()

    def place_outputs(self, graph: Graph, buffers: Sequence[Handle]) -> None:
        """IREE would run a chain of writes in its workspace, and then copy the result out."""
        for output, buffer in zip(graph.outputs, buffers, strict=False):
            if (first := allocation_of(output)) is not buffer_of(output):
                self._placed.setdefault(first, buffer)

    def nodes(self, graph: Graph, inputs: Sequence[Handle]) -> list[Handle]:
        writes = (node for node in graph.nodes if node.op in prims.WRITES)
        self._overwritten.update(allocation_of(each.result) for each in writes)
        return super().nodes(graph, inputs)

    def node(self, node: Node, operands: list[Handle]) -> Handle | list[Handle]:
        if not is_dispatch(node):
            return super().node(node, operands)
        # IREE merges equal dispatches, which would give two writes one buffer. A tag prevents it.
        is_tagged = not self._overwritten.isdisjoint(node.results)
        tags = [next(self._tags)] if is_tagged else []
        results = _dispatch(self, node, self._templates.loops_for(node), tags)
        for at, value in enumerate(node.results):
            if value in self._placed:
                sizes, buffer = self.symbolic_sizes(value.shape), self._placed.pop(value)
                groups = [results[at]], sizes, [buffer], list[Handle]()
                results[at] = self.segmented("hal.tensor.alias", signless(value.type), *groups)
        return list(map(self.from_signless, results, node.result_types))


@emits(prims.kernel, prims.strided, table=IREE_RULES)
def kernel(e: IreeEmitter, node: Node, *_: Handle) -> list[Handle]:
    """An IR file may hold one even if the rest of it is compiled as plain StableHLO."""
    results = _dispatch(e, node, loops_for(node, machines.DEFAULT), [])
    return list(map(e.from_signless, results, node.result_types))


def _dispatch(e: IreeEmitter, node: Node, function: Function, tags: list[int]) -> list[Handle]:
    """The node's results, with signless types."""
    bound = function.buffers(Space.INPUT, Space.INOUT)
    waits = waits_of(node)
    form = (function, len(waits), len(tags))
    if form not in e.kernels:
        e.kernels[form] = loops_in_mlir.render(*form)
    name = e.kernels[form].name
    tensors = [node.operands[each.position or 0] for each in bound] + waits
    scratch = [TensorType(each.dtype, (each.size,)) for each in function.buffers(Space.SCRATCH)]
    results = [*map(signless, node.result_types), *scratch]
    words = [word for op in function.arguments for word in _halves(e, e.size(op.attribute))]
    words += [_low_half(e, e.size(tag)) for tag in tags]
    groups = [
        [e.size(loops_in_mlir.workgroups_for(function))],
        [*(e.to_signless(e.handles[x], x.type) for x in tensors), *words],
        e.symbolic_sizes([size for each in tensors for size in each.shape]),
        e.symbolic_sizes([size for each in results for size in each.shape]),
    ]
    attributes = {
        "entry_points": attribute(f"[@{name}::@{name}]"),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(group) for group in groups]),
    }
    if tied := [f"{at} : index" for at, each in enumerate(bound) if each.space is Space.INOUT]:
        attributes["tied_operands"] = attribute(f"[{', '.join(tied)}]")
    dispatch = ir.Operation.create(
        "flow.dispatch",
        results=list(map(mlir.tensor_type, results)),
        operands=[operand for group in groups for operand in group],
        attributes=attributes,
    )
    return list(dispatch.results)[: len(node.results)]


def _low_half(e: IreeEmitter, index: Handle) -> Handle:
    return e.op("arith.index_castui", ir.IntegerType.get_signless(32), index)


def _halves(e: IreeEmitter, index: Handle) -> list[Handle]:
    high = e.op("arith.shrui", ir.IndexType.get(), index, e.fixed_size(32))
    return [_low_half(e, index), _low_half(e, high)]
