"""Common-subexpression elimination."""

import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Computes once what several primitives compute from the same operands."""
    seen: dict[Hashable, Node] = {}

    def reuse(node: Node) -> Replacement:
        # A foreign op may draw random numbers, so two equal calls need not agree.
        if not isinstance(node.op, Primitive):
            return None
        attributes = frozenset((name, exact_key(each)) for name, each in node.attributes.items())
        first = seen.setdefault((node.op, node.operands, attributes), node)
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
    return type(attribute), attribute
