"""The reference evaluator: runs a graph of primitives on numpy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyxc.errors import IRError
from pyxc.ir.dims import SymbolicDim, resolve
from pyxc.ir.dtypes import Array
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.types import bind_symbols
from pyxc.support.ordering import last_readers


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The graph's outputs. They may share memory with the inputs and with each other."""
    sizes = bind_symbols(graph.input_types, [array.shape for array in inputs])
    for position, (value, array) in enumerate(zip(graph.inputs, inputs, strict=True)):
        if array.dtype != value.dtype.numpy:
            raise IRError(f"input {position} must be {value.type}, got {array.dtype} elements")
    return _run(graph, inputs, sizes)


def evaluate_node(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    if not isinstance(node.op, Primitive):
        raise IRError(f"{node.op.name} must be lowered to primitives before it is evaluated")
    attributes = {name: _resolved(each, sizes) for name, each in node.attributes.items()}
    with np.errstate(all="ignore"):
        outcome = node.op.evaluate(*operands, **attributes)
        arrays = outcome if isinstance(outcome, list | tuple) else [outcome]
        return [
            np.asarray(array).astype(result.dtype.numpy, copy=False)
            for array, result in zip(arrays, node.results, strict=True)
        ]


def _run(graph: Graph, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    last_reader = last_readers(graph.nodes, graph.outputs)
    for node in graph.nodes:
        results = evaluate_node(node, [arrays[operand] for operand in node.operands], sizes)
        arrays.update(zip(node.results, results, strict=True))
        for operand in node.operands:
            if last_reader.get(operand) is node:
                arrays.pop(operand, None)
    return [arrays[output] for output in graph.outputs]


def _resolved(attribute: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(attribute, SymbolicDim):
        return resolve(attribute, sizes)
    if isinstance(attribute, tuple):
        return tuple(_resolved(each, sizes) for each in attribute)
    if isinstance(attribute, Graph):
        return lambda *inputs: _run(attribute, inputs, sizes)
    return attribute
