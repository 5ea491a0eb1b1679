"""Splits a captured graph into segments that compile, and the calls that PyTorch runs between.

A view belongs to neither. A segment computes the views that it reads, and PyTorch makes those that
anything else needs, so that results share memory just as they do without a compiler.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from pyxc.capture.core.arguments import tensors_in
from pyxc.capture.fx.dynamo.segments import Segment, is_view, refusal_of, segment_of
from pyxc.capture.recording import fallback
from pyxc.ir.dims import Dim
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import aten


class Partition(NamedTuple):
    """A call that has no place in `segments` or `views` is left to PyTorch."""

    # Each node's segment, known by its first node.
    segments: dict[fx.Node, fx.Node]
    # Why each CPU call that is left to PyTorch cannot be compiled.
    refusals: dict[fx.Node, str]
    views: set[fx.Node]
    dims: Mapping[str, Dim]
    sizes: Mapping[str, int]


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return tensors_in(node.meta.get("val"))


def _is_number(node: fx.Node) -> bool:
    """Arithmetic on sizes, which is done wherever it is needed."""
    is_size = isinstance(node.meta.get("val"), int | torch.SymInt | torch.SymFloat | torch.SymBool)
    reads_data = str(node.target).startswith("aten.") and "sym_" not in str(node.target)
    return is_size and not reads_data and node.target is not operator.getitem


def plan(
    module: fx.GraphModule, place: str, dims: Mapping[str, Dim], sizes: Mapping[str, int]
) -> Partition:
    """`dims` gives each symbol as it is to be compiled, and `sizes` its value in this call."""
    found, first = Partition({}, {}, set(), dims, sizes), None
    # The nodes that depend on the segment that is still being built.
    waiting: set[fx.Node] = set()
    for node in module.graph.nodes:
        waits = not waiting.isdisjoint(node.all_input_nodes)
        if node.op != "call_function" or _is_number(node):
            pass
        elif node.target is operator.getitem:
            if node.args[0] in found.segments:
                found.segments[node] = found.segments[node.args[0]]
            elif node.args[0] in found.views:
                found.views.add(node)
        elif _is_left(node, place, found):
            # A write must come after the calls that read the old values.
            if waits or _writes(node):
                first, waiting, waits = None, set(), False
        elif is_view(node):
            found.views.add(node)
        else:
            first = found.segments[node] = first or node
            waits = True
        if waits:
            waiting.add(node)
    return found


def _writes(node: fx.Node) -> bool:
    """Whether it updates one of the graph's inputs."""
    is_overload = hasattr(node.target, "overloadpacket")
    return is_overload and any(each.is_written for each in schemas.arguments(node.target))


def _is_left(node: fx.Node, place: str, found: Partition) -> bool:
    tensors = tensors_of(node) or [t for each in node.all_input_nodes for t in tensors_of(each)]
    if _writes(node) or not tensors or any(each.device.type != place for each in tensors):
        return True
    reason = refusal_of(node, found.dims, found.sizes)
    # The device counts its own fallbacks.
    if reason and place == "cpu" and tensors_of(node) and not is_view(node):
        found.refusals[node] = reason
    return reason is not None


def runner(
    module: fx.GraphModule, plan: Partition, make_call: Callable[[Segment], Callable[..., Any]]
) -> Callable[..., Any]:
    """A function of the symbols' values, and then of the graph's arguments."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    sizes = graph.placeholder("pyxc_sizes")
    members: dict[fx.Node, list[fx.Node]] = {}
    for node, first in plan.segments.items():
        members.setdefault(first, []).append(node)
    by_last_call = {
        next(node for node in reversed(each) if node.target is not operator.getitem): each
        for each in members.values()
    }
    leaving = _leaving(module.graph, plan)

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            if node in plan.refusals:
                graph.call_function(fallback.note, (_name_of(node), plan.refusals[node]))
            copies[node] = graph.node_copy(node, copy)
            # The device gives results the CPU's strides, which may not be those that were traced.
            if node.target in (aten.view.default, aten._unsafe_view.default):
                copies[node].target = aten.reshape.default
        return copies[node]

    for node in module.graph.nodes:
        if node in by_last_call:
            outputs = [each for each in by_last_call[node] if each in leaving]
            segment = segment_of(by_last_call[node], outputs, plan.views, plan.dims, plan.sizes)
            call = graph.call_function(
                _named(make_call(segment)), (sizes, *map(copy, segment.inputs))
            )
            for at, output in enumerate(outputs):
                copies[output] = graph.call_function(operator.getitem, (call, at))
        elif node not in plan.segments and not _is_deferred(node, plan):
            copy(node)
    return fx.GraphModule(module, graph).forward


def _is_deferred(node: fx.Node, plan: Partition) -> bool:
    return node in plan.views or (node.op == "call_function" and _is_number(node))


def _leaving(graph: fx.Graph, plan: Partition) -> set[fx.Node]:
    """The segments' values that something outside their own segment reads."""
    leaving, bases = set[fx.Node](), dict[fx.Node, set[fx.Node]]()

    def bases_of(nodes: Iterable[fx.Node]) -> set[fx.Node]:
        return {base for node in nodes for base in bases.get(node, [node])}

    for node in graph.nodes:
        read = node.all_input_nodes
        if _is_deferred(node, plan):
            bases[node] = bases_of(read)
        else:
            home = plan.segments.get(node)
            leaving.update(each for each in bases_of(read) if plan.segments.get(each) is not home)
    return leaving


def _name_of(node: fx.Node) -> str:
    is_overload = hasattr(node.target, "overloadpacket")
    return schemas.qualified_name(node.target) if is_overload else str(node.target)


def _named(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a callable in a function, since an FX call target needs a `__name__`."""

    def segment(*arguments: Any) -> Any:
        return call(*arguments)

    return segment
