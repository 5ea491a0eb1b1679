"""Gives a module its weights in the layout that the kernels read, so that loading copies none."""

import hashlib
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from pyxc.capture.fx.exporting import tensors
from pyxc.capture.fx.exporting.entry_points import EntryPoint, type_in_manifest
from pyxc.ir import passes, prims
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph, Value
from pyxc.ir.passes.editing import substitute
from pyxc.lower import pipeline
from pyxc.lower.legalize.packed_weights import Packer
from pyxc.runtime.modules.manifest import Entry, Slot
from pyxc.support.ordering import in_dependency_order


class Packed(NamedTuple):
    entries: dict[str, Entry]
    graphs: dict[str, Graph]
    weights: dict[str, Array]


def pack(
    points: Mapping[str, EntryPoint], store: tensors.Store, floats: Collection[DType]
) -> Packed:
    """Packs the quantized weights of matmuls, and those of these `floats`."""
    archive, packed = _Archive(store), Packed({}, {}, {})
    graphs = {title: _Weighted(point, archive) for title, point in points.items()}
    # A table that is also a matmul's weight, in any entry point, is looked up in its packed form.
    tied = {name for each in graphs.values() for name in each.multiplied()}
    for title, each in graphs.items():
        packed.graphs[title], names = each.packed(floats, tied)
        values = zip(names, packed.graphs[title].inputs, strict=False)
        slots = [Slot(kind="weight", name=name, **type_in_manifest(x.type)) for name, x in values]
        packed.entries[title] = points[title].entry | {"weights": slots}
        packed.weights.update({name: archive[name] for name in names})
    return packed


class _Archive:
    """The model's own weights, and those made from them. Equal ones are stored once."""

    def __init__(self, store: tensors.Store) -> None:
        self._store, self._made = store, dict[str, Array]()
        self._names: dict[Hashable, str] = {}

    def __getitem__(self, name: str) -> Array:
        return (
            self._made[name]
            if name in self._made
            else tensors.array_of(self._store.by_name[name].tensor)
        )

    def add(self, name: str, array: Array) -> str:
        array = np.array(array, order="C", copy=None)
        key = (
            array.dtype,
            array.shape,
            hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest(),
        )
        if key not in self._names:
            while name in self._made or name in self._store.by_name:
                name += "'"
            self._names[key], self._made[name] = name, array
        return self._names[key]


class _Weighted:
    def __init__(self, point: EntryPoint, archive: _Archive) -> None:
        self._archive, self._original = archive, point.graph
        self._graph = passes.inline_calls(point.graph)
        slots = zip(point.graph.inputs, point.entry["weights"], strict=False)
        self._names = {value: slot["name"] for value, slot in slots}

    def multiplied(self) -> list[str]:
        factors = (node.operands[1] for node in self._graph.nodes if node.op is prims.matmul)
        return [self._names[x] for x in map(_first_source, factors) if x in self._names]

    def packed(self, floats: Collection[DType], tied: Collection[str]) -> tuple[Graph, list[str]]:
        """The new graph, and the names of its parameters."""
        packer = Packer(
            floats, self._evaluate, {x for x, name in self._names.items() if name in tied}
        )
        graph = packer.run(self._graph)
        if not packer.fixed:
            return self._original, list(self._names.values())
        parameters, stored = {name: value for value, name in self._names.items()}, {}
        for value, role in packer.fixed.items():
            title = f"{self._names.get(_first_source(value), 'weight')}.{role}"
            name = self._archive.add(title, self._evaluate(value))
            stored[value] = parameters.setdefault(name, Value(value.type))
        graph = passes.eliminate_dead_code(substitute(graph, stored))
        read = {*graph.outputs, *(operand for node in graph.nodes for operand in node.operands)}
        used = {name: value for name, value in parameters.items() if value in read}
        inputs = [*used.values(), *graph.inputs[len(self._names) :]]
        graph = Graph(inputs, graph.nodes, graph.outputs, frozenset(range(len(used))))
        return pipeline.optimize(graph), list(used)

    def _evaluate(self, value: Value) -> Array:
        if value.node is None:
            return self._archive[self._names[value]]
        nodes = list(
            in_dependency_order(
                [value.node], lambda node: [x.node for x in node.operands if x.node]
            )
        )
        inputs = list(dict.fromkeys(x for node in nodes for x in node.operands if x.node is None))
        return evaluate(Graph(inputs, nodes, [value]), list(map(self._evaluate, inputs)))[0]


def _first_source(value: Value) -> Value:
    while value.node and value.node.operands:
        value = value.node.operands[0]
    return value
