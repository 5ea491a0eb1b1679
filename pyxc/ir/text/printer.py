"""Prints graphs as text."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import SymbolicDim, symbols_in
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import ForeignOp, Graph, Node, OperandRef, Value
from pyxc.ir.locations import Location, SourceLine, TextPosition
from pyxc.ir.text.numbers import element_text
from pyxc.ir.text.terms import is_symbol
from pyxc.ir.types import UNKNOWN, TensorType


def to_text(graph: Graph, *, positions: bool = False, names: Sequence[str] = ()) -> str:
    """With `positions`, an op that has no source location gets its place in the parsed text.

    `names` are for the inputs, and are respelled where the grammar needs it.
    """
    for name in {name for t in graph.input_types for dim in t.shape for name in symbols_in(dim)}:
        if not is_symbol(name):
            raise IRError(f"the symbol {name!r} needs another name to be written as text")
    return "\n".join(_Printer(positions).graph(graph, "graph", "", _spelled(names))) + "\n"


def _spelled(names: Sequence[str]) -> list[str]:
    """Such as `%layers.0.keys` for `layers[0].keys`. No two are alike, and none is a number."""
    spelled: dict[str, None] = {}
    for name in names:
        text = ".".join(re.findall(r"\w+", name, re.ASCII))
        while text in spelled or not text or text.isdigit():
            text += "_"
        spelled[text] = None
    return [f"%{text}" for text in spelled]


def arguments_text(node: Node, name_of: Callable[[Value], str]) -> list[str]:
    """A node's operands and attributes, without its regions."""
    if node.op is prims.constant:
        return [_elements_text(node["value"])]
    referenced: set[int] = set()

    def reference_text(reference: OperandRef) -> str:
        referenced.add(reference.position)
        name = name_of(node.operands[reference.position])
        return f"scalar({name})" if reference.is_scalar else name

    attributes = [
        f"{name}={_attribute_text(attribute, reference_text)}"
        for name, attribute in node.attributes.items()
        if not isinstance(attribute, Graph)
    ]
    # A foreign node's attributes say where its operands go, so they are printed there.
    plain = [name_of(each) for at, each in enumerate(node.operands) if at not in referenced]
    return plain + attributes


class _Printer:
    def __init__(self, positions: bool) -> None:
        self._positions = positions
        self._names: dict[Value, str] = {}
        self._numbers = itertools.count()

    def graph(
        self, graph: Graph, heading: str, indent: str, names: Sequence[str] = ()
    ) -> Iterator[str]:
        # A region may share values with the graph around it, under names of its own.
        outer, self._names = self._names, {}
        inputs = [
            f"{'parameter ' * (at in graph.parameters)}{self._define(value, name)}: {value.type}"
            for at, (value, name) in enumerate(itertools.zip_longest(graph.inputs, names))
        ]
        listed = "\n  " + ",\n  ".join(inputs) + "\n" if names else ", ".join(inputs)
        yield f"{indent}{heading}({listed}) {{"
        for node in graph.nodes:
            yield f"{indent}  {self._node(node)}"
            for name, region in node.regions.items():
                yield from self.graph(region, name, f"{indent}    ")
        yield f"{indent}  return {', '.join(map(self._name, graph.outputs))}".rstrip()
        yield f"{indent}}}"
        self._names = outer

    def _node(self, node: Node) -> str:
        marker = "effectful " if isinstance(node.op, ForeignOp) and node.op.has_effect else ""
        line = f"{marker}{node.op.name} {', '.join(arguments_text(node, self._name))}".rstrip()
        if node.results:
            line = f"{', '.join(map(self._define, node.results))} = {line}"
            if node.results[0].type is not UNKNOWN:
                line += f" : {', '.join(map(str, node.result_types))}"
        return line + self._location(node.location)

    def _location(self, location: Location | None) -> str:
        if isinstance(location, TextPosition):
            location = location.source or (SourceLine(*location[:3]) if self._positions else None)
        if location is None:
            return ""
        column = f":{location.column}" if location.column else ""
        return f" loc({json.dumps(location.file)}:{location.line}{column})"

    def _define(self, value: Value, name: str | None = None) -> str:
        self._names[value] = name or f"%{next(self._numbers)}"
        return self._names[value]

    def _name(self, value: Value) -> str:
        # Invalid graphs must print too, since those are the ones being debugged.
        return self._names.get(value, "<undefined>")


def _attribute_text(attribute: Any, reference_text: Callable[[OperandRef], str]) -> str:
    match attribute:
        case OperandRef():
            return reference_text(attribute)
        case None | bool() | np.bool_():
            return str(attribute).lower()
        case int() | np.integer() | SymbolicDim() | DType():
            return str(attribute)
        case tuple() if not isinstance(attribute, TensorType):
            return f"[{', '.join(_attribute_text(each, reference_text) for each in attribute)}]"
        case float() | np.floating():
            return element_text(np.array(attribute, np.float64))
        case complex():
            return element_text(np.array(attribute))
        case str():
            return json.dumps(attribute)
        case np.ndarray():
            type_ = TensorType(DType.of(attribute), attribute.shape)
            return f"dense({_elements_text(attribute)} : {type_})"
    raise IRError(f"an attribute of type {type(attribute).__name__} has no text form")


def _elements_text(array: Array) -> str:
    flat = array.reshape(-1)
    elements = ", ".join(element_text(flat[index, ...]) for index in range(flat.size))
    return f"[{elements}]" if array.ndim else elements
