"""Emits each node that has a template as an executable of IREE's, and a dispatch of it."""

import itertools
from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.lower import machines
from pyxc.lower.bufferization.aliases import allocation_of, buffer_of, is_dispatch, waits_of
from pyxc.lower.codegen import mlir as loops_in_mlir
from pyxc.lower.codegen import origins
from pyxc.lower.codegen.launches import Launch, launches_of
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.templates import Templates, loops_for
from pyxc.lower.stablehlo import mlir
from pyxc.lower.stablehlo.emitter import emits
from pyxc.lower.stablehlo.iree_form import IREE_RULES, IreeEmitter, signless
from pyxc.lower.stablehlo.mlir import Handle, attribute, ir


class KernelEmitter(IreeEmitter):
    """For a bufferized graph. It states each update in place to IREE as a tied operand."""

    # The attribute lets the runtime compile the kernels apart from the host code.
    header = "module attributes {pyxc.kernels} {\n"

    def __init__(self, machine: machines.Machine) -> None:
        super().__init__()
        self._machine, self._templates = machine, Templates(machine)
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
        results = _stages(self, node, self._templates.loops_for(node), self._machine, tags)
        for at, value in enumerate(node.results):
            if value in self._placed:
                sizes, buffer = self.symbolic_sizes(value.shape), self._placed.pop(value)
                groups = [results[at]], sizes, [buffer], list[Handle]()
                results[at] = self.segmented("hal.tensor.alias", signless(value.type), *groups)
        return list(map(self.from_signless, results, node.result_types))


@emits(prims.kernel, prims.strided, table=IREE_RULES)
def kernel(e: IreeEmitter, node: Node, *_: Handle) -> list[Handle]:
    """An IR file may hold one even if the rest of it is compiled as plain StableHLO."""
    results = _stages(e, node, loops_for(node, machines.DEFAULT), machines.DEFAULT, [])
    return list(map(e.from_signless, results, node.result_types))


def _stages(
    e: IreeEmitter, node: Node, stages: list[Function], machine: machines.Machine, tags: list[int]
) -> list[Handle]:
    """The node's results, with signless types."""
    *earlier, last = launches_of(node, stages)
    for launch in earlier:
        results = zip(launch.scratch, _dispatch(e, launch, machine, [], []), strict=True)
        e.handles |= {value: e.from_signless(handle, value.type) for value, handle in results}
    return _dispatch(e, last, machine, waits_of(node), tags)[: len(node.results)]


def _dispatch(
    e: IreeEmitter, launch: Launch, machine: machines.Machine, waits: list[Value], tags: list[int]
) -> list[Handle]:
    function = launch.function
    form = (function, len(waits), len(tags))
    if form not in e.kernels:
        e.kernels[form] = loops_in_mlir.render(function, machine, len(waits), len(tags))
    name, tensors = e.kernels[form].name, launch.operands + waits
    origins.note(name, launch.node)
    written = [*(tensors[at] for at in launch.updated), *launch.outputs, *launch.scratch]
    results = [signless(each.type) for each in written]
    arguments = zip(function.arguments, e.kernels[form].words, strict=True)
    words = [word for op, count in arguments for word in _halves(e, e.size(op.attribute))[:count]]
    words += [_low_half(e, e.size(tag)) for tag in tags]
    groups = [
        [e.size(e.kernels[form].workgroups)],
        [*(e.to_signless(e.handles[x], x.type) for x in tensors), *words],
        e.symbolic_sizes([size for each in tensors for size in each.shape]),
        e.symbolic_sizes([size for each in results for size in each.shape]),
    ]
    attributes = {
        "entry_points": attribute(f"[@{name}::@{name}]"),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(group) for group in groups]),
    }
    if tied := [f"{at} : index" for at in launch.updated]:
        attributes["tied_operands"] = attribute(f"[{', '.join(tied)}]")
    dispatch = ir.Operation.create(
        "flow.dispatch",
        results=list(map(mlir.tensor_type, results)),
        operands=[operand for group in groups for operand in group],
        attributes=attributes,
    )
    return list(dispatch.results)


def _low_half(e: IreeEmitter, index: Handle) -> Handle:
    return e.op("arith.index_castui", ir.IntegerType.get_signless(32), index)


def _halves(e: IreeEmitter, index: Handle) -> list[Handle]:
    high = e.op("arith.shrui", ir.IndexType.get(), index, e.fixed_size(32))
    return [_low_half(e, index), _low_half(e, high)]
