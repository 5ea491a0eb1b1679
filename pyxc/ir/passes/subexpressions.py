"""Common-subexpression elimination."""

import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Computes once what several primitives compute from the same operands."""
    seen: dict[Hashable, Node] = {}

    def reuse(node: Node) -> Replacement:
        # A foreign op may use RNG, so two equal calls need not agree.
        if not isinstance(node.op, Primitive):
            return None
        operands = frozenset(node.operands) if node.op in prims.COMMUTATIVE else node.operands
        first = seen.setdefault((node.op, operands, attributes_key(node)), node)
        return None if first is node else first.results

    return rewrite(graph, reuse, in_regions=eliminate_common_subexpressions)


def exact_key(attribute: Any) -> Any:
    """A key that tells `1` from `1.0` and `True`, and `0.0` from `-0.0`; a NaN equals itself."""
    if isinstance(attribute, np.ndarray):
        return attribute.dtype, attribute.shape, attribute.tobytes()
    if isinstance(attribute, tuple):
        return tuple(map(exact_key, attribute))
    if isinstance(attribute, float):
        return struct.pack("d", attribute)
    if isinstance(attribute, complex):
        return struct.pack("dd", attribute.real, attribute.imag)
    if isinstance(attribute, Graph):
        return _region_key(attribute)
    return type(attribute), attribute


def attributes_key(node: Node) -> Hashable:
    return frozenset((name, exact_key(each)) for name, each in node.attributes.items())


def _region_key(region: Graph) -> Hashable:
    """Equal for regions that apply the same primitives in the same order."""
    if not all(isinstance(node.op, Primitive) for node in region.nodes):
        return object()
    values = [*region.inputs, *(result for node in region.nodes for result in node.results)]
    number = {value: position for position, value in enumerate(values)}.get
    nodes = (
        (node.op, tuple(map(number, node.operands)), attributes_key(node)) for node in region.nodes
    )
    return region.input_types, tuple(nodes), tuple(map(number, region.outputs))
