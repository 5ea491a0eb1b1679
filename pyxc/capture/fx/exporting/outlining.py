"""Decomposes a library's composite op once for all its equal calls, and not once for each.

A quantized layer has four such calls, of ten ops each, and tracing those would be most of an
export's time. While PyTorch decomposes the rest, an opaque op stands for each call.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from pyxc.capture.core import tracing_internals
from pyxc.capture.fx.importer import lowering_of
from pyxc.lower.aten import lowering_for
from pyxc.lower.aten.registry import aten
from pyxc.support import interrupts

_bodies: dict[int, fx.Graph] = {}
_numbers = itertools.count()

torch.library.define("pyxc::outlined", "(Tensor[] operands, int number) -> Tensor[]")
_OUTLINED = torch.ops.pyxc.outlined.default


def _results_of(operands: list[torch.Tensor], number: int) -> list[torch.Tensor]:
    examples = (each.meta["val"] for each in _outputs(_bodies[number]))
    return [operands[0].new_empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in examples]


torch.library.register_fake(_OUTLINED, _results_of)


def decomposed(
    program: ExportedProgram, decompose: Callable[[ExportedProgram], ExportedProgram]
) -> ExportedProgram:
    """What `decompose` gives."""
    calls = defaultdict[Hashable, list[fx.Node]](list)
    for node in filter(_is_candidate, program.graph.nodes):
        calls[_key(node)].append(node)
    traced = ((nodes, _traced(nodes[0])) for nodes in calls.values() if nodes[1:])
    groups = {next(_numbers): (nodes, body) for nodes, body in traced if body}
    if not groups:
        return decompose(program)
    program = tracing_internals.editable_copy(program)
    by_name = {node.name: node for node in program.graph.nodes}
    try:
        for number, (nodes, _bodies[number]) in groups.items():
            for node in nodes:
                _outline(by_name[node.name], number)
        program.graph_module.recompile()
        pure = decompose(program)
        for node in pure.graph.find_nodes(op="call_function", target=_OUTLINED):
            _inline(node)
    finally:
        for number in groups:
            _bodies.pop(number, None)
    pure.graph_module.recompile()
    return pure


def _is_candidate(node: fx.Node) -> bool:
    operands = [each.meta.get("val") for each in node.all_input_nodes]
    return (
        tracing_internals.is_pure_composite_of_a_library(node.target)
        and not lowering_for(node.target)
        and bool(operands)
        and all(map(tracing_internals.is_fake_with_known_sizes, operands))
    )


def _key(node: fx.Node) -> Hashable:
    def described(operand: fx.Node) -> Any:
        x = operand.meta["val"]
        return node.all_input_nodes.index(operand), x.shape, x.stride(), x.storage_offset(), x.dtype

    return node.target, repr(fx.node.map_arg((node.args, node.kwargs), described))


def _outputs(body: fx.Graph) -> list[fx.Node]:
    return list(tree_leaves(body.output_node().args))


def _traced(node: fx.Node) -> fx.Graph | None:
    """None leaves the call to PyTorch, which also raises the right error for a bad one."""

    def call(*operands: torch.Tensor) -> Any:
        given = dict(zip(node.all_input_nodes, operands, strict=True))
        args, kwargs = tree_map_only(fx.Node, given.__getitem__, (node.args, dict(node.kwargs)))
        return node.target(*args, **kwargs)  # type: ignore[operator]

    try:
        body = tracing_internals.traced_on_fakes(
            call, [x.meta["val"] for x in node.all_input_nodes]
        )
    except Exception as error:
        interrupts.pass_on(error)
        return None
    ends = [*body.find_nodes(op="placeholder"), *_outputs(body)]
    examples: list[Any] = [getattr(each, "meta", {}).get("val") for each in ends]
    if not all(map(tracing_internals.is_fake_with_known_sizes, examples)):
        return None
    # A later write to a result would have to reach whatever shares its memory.
    are_apart = len({each.untyped_storage() for each in examples}) == len(examples)
    return body if are_apart and all(map(_can_move, body.nodes)) else None


def _can_move(node: fx.Node) -> bool:
    """`as_strided` finds its memory by the node's example, which all the copies will share."""
    if node.op != "call_function" or node.target is aten.as_strided.default:
        return node.op in ("placeholder", "output")
    is_size = isinstance(node.meta.get("val"), torch.SymInt)
    return bool(is_size or node.target is operator.getitem or lowering_of(node))


def _outline(node: fx.Node, number: int) -> None:
    graph, is_single = node.graph, torch.is_tensor(node.meta["val"])
    with graph.inserting_before(node):
        call = graph.call_function(_OUTLINED, (node.all_input_nodes, number))
    call.meta = node.meta | {"val": tree_leaves(node.meta["val"])}
    node.target, node.kwargs = operator.getitem, {}
    node.args = call, 0 if is_single else slice(None)


def _inline(call: Any) -> None:
    (operands, number), graph = call.args, call.graph
    body = _bodies[number]
    copies = dict(zip(body.find_nodes(op="placeholder"), operands, strict=True))
    with graph.inserting_before(call):
        for node in (each for each in body.nodes if each.op == "call_function"):
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = call.meta | {"val": node.meta.get("val")}
    for user in list(call.users):
        # It keeps its name, which the program's signature may know, and its own example.
        result = copies[_outputs(body)[user.args[1]]]
        user.target, user.args = aten.clone.default, (result,)
    graph.erase_node(call)
