"""Donation: lets the caller pass one buffer for an input and an output.

A `donate` in a graph is a request, which `grant_donations` keeps only if sharing is safe. The
program is the same whether or not the caller then shares the buffer.
"""

import functools
import operator

from pyxc.ir import ops, prims
from pyxc.ir.builder import building
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.checks import checks_in
from pyxc.ir.passes.editing import ancestors_of
from pyxc.ir.rewrite import Replacement, on, rewrite, unchanged, with_original
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import TensorType
from pyxc.lower.bufferization.aliases import Hazards, allocation_of, buffer_of, is_dispatch
from pyxc.lower.fusion.access import Access
from pyxc.lower.machines import Machine

# IREE splits a program at each of these, and may then fail to allocate after it has begun to write.
_SPLITS_PROGRAM = (prims.while_, prims.if_, prims.barrier)
# Copying less than this costs no more than the bookkeeping of a donation.
_MIN_BYTES = 128 << 10


def is_worth_donating(type_: TensorType) -> bool:
    size = estimate(type_.size) * type_.dtype.bits // 8
    return size >= _MIN_BYTES and not type_.dtype.is_complex


def donations_of(graph: Graph, passed: list[Value]) -> str:
    """The granted donations as a function reports them. `passed` are its tensor arguments."""
    requests = enumerate(each.made_by(prims.donate) for each in graph.outputs)
    return " ".join(f"{passed.index(node.operands[1])}:{at}" for at, node in requests if node)


def drop_donations(graph: Graph) -> Graph:
    """Removes every request for donation."""
    return rewrite(graph, on(prims.donate)(lambda node: node.operands[0]))


def guard_donations(graph: Graph) -> Graph:
    """Makes each donated output equal its input if a check fails, so that a failure loses nothing.

    The checks then come first. An output that they depend on is not donated.
    """
    checks, requests = checks_in(graph), _requests(graph)
    if not (checks and requests):
        return graph
    early = ancestors_of(checks)
    skipped: set[Node] = set()
    selected, refused = set(), set()
    for request in requests:
        new, old = request.operands
        if new.node in early or not early.isdisjoint(writes := _writes_between(old, new)):
            refused.add(request)
        elif writes:
            skipped.update(writes)
        else:
            selected.add(request)
    ordered = Graph(graph.inputs, [n for n in graph.nodes if n in early], [], graph.parameters)
    with building(ordered):
        holds = functools.reduce(operator.and_, (each.operands[0] for each in checks))
    ordered.nodes += [node for node in graph.nodes if node not in early]
    ordered.outputs = graph.outputs

    @with_original
    def guard(node: Node, original: Node) -> Replacement:
        if original in refused:
            return node.operands[0]
        if original in skipped:
            return _write_if(holds, node)
        if original not in selected:
            return None
        new, old = node.operands
        return prims.donate(ops.where(holds, new, old), old)

    return rewrite(ordered, guard, in_regions=unchanged)


def _requests(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op is prims.donate]


def _writes_between(old: Value, new: Value) -> list[Node]:
    """The writes that turn `old` into `new`, if nothing else lies between them."""
    writes = []
    while (node := buffer_of(new).node) and node.op in prims.WRITES:
        writes.append(node)
        new = node.operands[0]
    return writes if buffer_of(new) is old else []


def _write_if(holds: Value, write: Node) -> Value:
    old, second, *rest = write.operands
    if write.op is prims.scatter:
        return prims.scatter(old, ops.where(holds, second, -1), *rest, **write.attributes)
    assert write.op is prims.write_box, f"{write.op.name} needs a way to be skipped"
    present = prims.read_box(old, *rest, shape=second.shape)
    return prims.write_box(old, ops.where(holds, second, present), *rest)


def grant_donations(graph: Graph, machine: Machine) -> Graph:
    """For a graph whose writes are in place. Each input's readers then precede its overwrite."""
    requests = _requests(graph)
    if not requests:
        return graph
    if any(node.op in _SPLITS_PROGRAM for node in graph.nodes):
        return drop_donations(graph)
    hazards = Hazards(graph, machine)
    free = {each for at, each in enumerate(graph.inputs) if at not in graph.parameters}
    granted: dict[int, Value] = {}
    for position, output in enumerate(graph.outputs):
        request = output.made_by(prims.donate)
        if request and (old := request.operands[1]) in free:
            writer = allocation_of(output).node
            is_alone = hazards.returned.count(buffer_of(output)) == 1
            is_safe = writer and is_alone and _may_overwrite(writer, old)
            if writer and is_safe and hazards.try_to_order(old, writer):
                free.remove(old)
                granted[position] = old
    return _with_requests(hazards.ordered(), granted)


def _may_overwrite(writer: Node, old: Value) -> bool:
    """Whether the kernel reads each element of `old`, if at all, just before it writes that one."""
    reads = [at for at, each in enumerate(writer.operands) if buffer_of(each) is old]
    if not reads or writer.op is prims.copy:
        return is_dispatch(writer)
    if writer.op is not prims.kernel or writer["rows"] * writer["columns"] != old.size:
        return False
    body = writer["body"]
    if any(isinstance(node.op, prims.Reduction) for node in body.nodes):
        return False
    factors = [x for node in body.nodes if node.op in prims.HEROES for x in node.operands]
    factor_views = {buffer_of(each).node for each in factors}
    sources = {body.inputs[at] for at in reads}
    return all(
        node.op is prims.view
        and len(node.operands) == 1
        and Access.of(node) == Access.whole(old.size)
        and node not in factor_views
        for node in body.nodes
        if not sources.isdisjoint(node.operands)
    )


def _with_requests(graph: Graph, granted: dict[int, Value]) -> Graph:
    """Leaves a `donate` on just these outputs, and marks the copies that it may make needless."""
    heads = {allocation_of(graph.outputs[at]).node: old for at, old in granted.items()}

    @with_original
    def mark(node: Node, original: Node) -> Replacement:
        is_needless = node.op is prims.copy and heads.get(original) is buffer_of(node.operands[0])
        return prims.copy(*node.operands, may_alias=True) if is_needless else None

    graph = drop_donations(rewrite(graph, mark, in_regions=unchanged))
    with building(graph):
        for position, old in granted.items():
            graph.outputs[position] = prims.donate(graph.outputs[position], old)
    return graph
