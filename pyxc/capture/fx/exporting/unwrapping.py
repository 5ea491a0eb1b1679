"""Replaces each weight that is a tensor subclass by the plain tensors that it wraps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument

from pyxc.capture.core import subclasses, tracing_internals
from pyxc.errors import ExportError


def unwrapped(program: ExportedProgram) -> ExportedProgram:
    """The inner tensors become buffers, with names such as `layer.weight.qdata`.

    PyTorch would unwrap them only as it decomposes, and would number them.
    """
    if not any(subclasses.is_wrapper(node.meta.get("val")) for node in _inputs(program)):
        return program
    plain: ExportedProgram = tracing_internals.editable_copy(program)
    specs = plain.graph_signature.input_specs
    pairs = list(zip(specs, _inputs(plain), strict=True))
    specs.clear()
    for spec, node in pairs:
        is_wrapper = subclasses.is_wrapper(node.meta.get("val"))
        specs += _unwrap(plain, spec, node) if is_wrapper else [spec]
    plain.graph_module.recompile()
    return plain


def _inputs(program: ExportedProgram) -> list[fx.Node]:
    return [node for node in program.graph.nodes if node.op == "placeholder"]


def _unwrap(program: ExportedProgram, spec: InputSpec, node: fx.Node) -> list[InputSpec]:
    if spec.target is None:
        kind = type(node.meta["val"]).__name__
        raise ExportError(f"the input {node.name} is a {kind}; a module takes only plain tensors")
    held = program.state_dict if spec.target in program.state_dict else program.constants
    weight = held.pop(spec.target)
    program.state_dict.update(subclasses.inner_tensors(weight, spec.target))
    inner = dict[str, fx.Node]()
    with program.graph.inserting_before(node):
        for path, example in subclasses.inner_tensors(node.meta["val"]).items():
            new = inner[path] = program.graph.placeholder(node.name + path.replace(".", "_"))
            new.target, new.meta["val"] = new.name, example
    with program.graph.inserting_after(_inputs(program)[-1]):
        node.replace_all_uses_with(_rebuilt(program.graph, weight, list(inner.values())))
    program.graph.erase_node(node)
    return [
        InputSpec(InputKind.BUFFER, TensorArgument(new.name), spec.target + path, persistent=True)
        for path, new in inner.items()
    ]


def _rebuilt(graph: fx.Graph, weight: Any, inner: Sequence[fx.Node]) -> fx.Node:
    """The subclass still decides what each op on it does, until the program is decomposed."""
    rebuild = subclasses.rebuilder(weight)

    def wrap(*plain: torch.Tensor) -> Any:
        return rebuild(iter(plain))

    return graph.call_function(wrap, tuple(inner))
