"""Prints graphs as text."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pyxc.ir import prims
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import ForeignOp, Graph, Node, OperandRef, Value


def to_text(graph: Graph) -> str:
    return "\n".join(_Printer().graph(graph, "graph")) + "\n"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._numbers = itertools.count()

    def graph(self, graph: Graph, heading: str) -> Iterator[str]:
        inputs = ", ".join(
            f"{'parameter ' * (position in graph.parameters)}{self._define(value)}: {value.type}"
            for position, value in enumerate(graph.inputs)
        )
        yield f"{heading}({inputs}) {{"
        for node in graph.nodes:
            yield from _indented(self._node(node))
        yield f"  return {', '.join(self._names[value] for value in graph.outputs)}".rstrip()
        yield "}"

    def _node(self, node: Node) -> Iterator[str]:
        # A foreign node's attributes say where its operands go, so they are printed there.
        operands = () if isinstance(node.op, ForeignOp) else node.operands
        arguments = [self._names[operand] for operand in operands]
        for name, attribute in node.attributes.items():
            if not isinstance(attribute, Graph):
                label = "" if node.op is prims.constant else f"{name}="
                arguments.append(label + self._attribute(attribute, node))
        line = f"{node.op.name} {', '.join(arguments)}".rstrip()
        if node.results:
            names = ", ".join(map(self._define, node.results))
            line = f"{names} = {line} : {', '.join(map(str, node.result_types))}"
        yield line
        for name, region in node.regions.items():
            yield from _indented(self.graph(region, name))

    def _define(self, value: Value) -> str:
        self._names[value] = f"%{next(self._numbers)}"
        return self._names[value]

    def _attribute(self, attribute: Any, node: Node) -> str:
        match attribute:
            case OperandRef(position, is_scalar):
                name = self._names[node.operands[position]]
                return f"scalar({name})" if is_scalar else name
            case tuple():
                return f"[{', '.join(self._attribute(each, node) for each in attribute)}]"
            case np.ndarray():
                return _array(attribute)
            case None | bool():
                return str(attribute).lower()
            case str():
                return json.dumps(attribute)
        return repr(attribute)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _array(array: Array) -> str:
    """The elements in row-major order; the node's type gives their shape."""
    elements = ", ".join(_element(element, DType.of(array)) for element in array.flat)
    return f"[{elements}]" if array.ndim else elements


def _element(element: Any, dtype: DType) -> str:
    if not dtype.is_float:
        return str(element).lower()
    if math.isnan(element) and element.tobytes() != dtype.cast(math.nan).tobytes():
        return f"0x{int(element.view(f'u{element.itemsize}')):X}"
    return repr(float(element)) if dtype is DType.bf16 else str(element)
