"""A segment: consecutive calls of a captured graph, as one IR graph."""

import functools
import operator
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import fx

from pyxc.capture.core import layouts, origins
from pyxc.capture.core.arguments import tensors_in
from pyxc.capture.core.storage import Layout
from pyxc.capture.core.trace import call_of
from pyxc.capture.fx.importer import Converter, dim_of
from pyxc.capture.fx.user_lines import innermost_line
from pyxc.capture.recording.plans import trial_lowering_has_checks
from pyxc.errors import IRError, Unsupported
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.types import TensorType, static
from pyxc.lower import extensions
from pyxc.lower.aten.registry import aten

# Each result lies in memory as its first operand does.
_SCATTERS = (
    *(aten.slice_scatter.default, aten.select_scatter.default, aten.diagonal_scatter.default),
    *(aten.as_strided_scatter.default, aten.copy.default),
)
_COPIES_BACK = (*_SCATTERS, aten.copy_.default)
# A model's layers repeat their calls.
_has_checks = functools.lru_cache(maxsize=8192)(trial_lowering_has_checks)
extensions.on_change.append(_has_checks.cache_clear)


class Segment(NamedTuple):
    """`graph` takes `inputs`, and then a seed and an offset for each call that uses the RNG."""

    graph: Graph
    inputs: list[fx.Node]
    # As they were traced, with this call's sizes.
    input_layouts: list[Layout | None]
    output_layouts: list[Layout]
    rng_calls: int
    has_checks: bool


def is_view(node: fx.Node) -> bool:
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def refusal_of(node: fx.Node, dims: Mapping[str, Dim], sizes: Mapping[str, int]) -> str | None:
    """Why a call cannot be compiled, if it cannot."""
    if node.target is aten.as_strided.default or _scatters_into_input(node):
        return "Dynamo does not check where in its memory an input starts"
    if node.target is aten.view.dtype and node.meta["val"].dtype is torch.bool:
        return "PyTorch lets a bool hold any byte"
    try:
        segment_of([node], [], (), dims, sizes)
        for example in [] if is_view(node) else tensors_in(node.meta.get("val")):
            if example.is_conj() or example.is_neg():
                return "its result is a conjugated or negated view"
            if not (layouts.is_dense(*_layout(example, sizes)[:2]) or _is_only_copied(node)):
                return "its result has gaps or overlaps"
    except (Unsupported, IRError) as refusal:
        return str(refusal)
    return None


def _scatters_into_input(node: fx.Node) -> bool:
    if node.target is not aten.as_strided_scatter.default:
        return False
    base = node.all_input_nodes[0]
    while is_view(base) or base.target in _SCATTERS or _is_part_of_view(base):
        base = base.all_input_nodes[0]
    return base.op == "placeholder"


def _is_part_of_view(node: fx.Node) -> bool:
    return node.target is operator.getitem and is_view(node.all_input_nodes[0])


def _is_only_copied(node: fx.Node) -> bool:
    """Functionalization writes to a view by copying it back into its base, whatever its strides."""
    return all(user.target in _COPIES_BACK and user.args[0] is not node for user in node.users)


def segment_of(
    calls: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    views: Container[fx.Node],
    dims: Mapping[str, Dim],
    sizes: Mapping[str, int],
) -> Segment:
    counters: list[Value] = []
    inputs: list[fx.Node] = []

    def next_counter() -> tuple[Value, Value]:
        counters.extend(Value(TensorType(DType.i64, ())) for _ in range(2))
        return counters[-2], counters[-1]

    converter = Converter(next_counter, dims)
    lines = origins.of_bodies.setdefault(converter.graph, [])

    def add(node: fx.Node) -> None:
        for operand in node.all_input_nodes:
            if operand in views and operand not in converter.made:
                add(operand)
            elif operand not in converter.made and not _is_built_in(operand):
                converter.add_input(operand)
                inputs.append(operand)
        converter.add_call(node)
        lines.extend([innermost_line(node)] * (len(converter.graph.nodes) - len(lines)))

    for node in calls:
        if node.target is not operator.getitem or node.meta.get("val") is not None:
            add(node)
    graph = converter.graph
    graph.inputs += counters
    graph.outputs = [converter.made[each] for each in outputs]
    return Segment(
        graph,
        inputs,
        [_known_layout(each.meta["val"], sizes) for each in inputs],
        [_dense(_layout(each.meta["val"], sizes)) for each in outputs],
        len(counters) // 2,
        sum(map(_node_has_checks, graph.nodes)) > 0,
    )


def _node_has_checks(node: Node) -> bool:
    call = call_of(node)
    tensors = node.operands[: len(node.operands) - len(call.scalar_dtypes)]
    return _has_checks(call, tuple(each.type for each in tensors))


def _is_built_in(node: fx.Node) -> bool:
    """Whether it is a size or the step of a `scan`, neither of which is an operand."""
    example = node.meta.get("val")
    is_graph = node.op == "get_attr" and not isinstance(example, torch.Tensor)
    return is_graph or isinstance(example, int | torch.SymInt | torch.SymFloat)


def _layout(example: torch.Tensor, sizes: Mapping[str, int]) -> Layout:
    shape, strides = (
        tuple(static(dim_of(n, sizes)) for n in each) for each in (example.shape, example.stride())
    )
    return shape, strides, example.dtype


def _dense(layout: Layout) -> Layout:
    shape, strides, dtype = layout
    return (
        layout
        if layouts.is_dense(shape, strides)
        else (shape, layouts.contiguous_strides(shape), dtype)
    )


def _known_layout(example: torch.Tensor, sizes: Mapping[str, int]) -> Layout | None:
    """An input's stride may be a symbol that no argument gives."""
    try:
        return _layout(example, sizes)
    except Unsupported:
        return None
