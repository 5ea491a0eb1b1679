"""Fits `packed_matmul` to a target that lacks its kernel, or one of its instructions."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.library import packing
from pyxc.ir.prims.packed import FORMATS
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.machines import DEFAULT, Machine


def expand_packed_matmuls(graph: Graph) -> Graph:
    """Unpacks floats at load. Integers are widened at each use, so that they stay narrow."""
    return rewrite(graph, _unpacked_matmul)


def widen_packed_inputs(graph: Graph, machine: Machine = DEFAULT) -> Graph:
    """Without a dot product for `bf16`, each input is widened once, and not for each panel."""
    return graph if machine.has_bf16_dot else rewrite(graph, _widened_input)


@on(prims.packed_matmul)
def _widened_input(node: Node) -> Replacement:
    x, *packed = node.operands
    if x.dtype is not DType.bf16:
        return None
    return prims.packed_matmul(ops.convert(x, DType.f32), *packed, **node.attributes)


@on(prims.packed_matmul)
def _unpacked_matmul(node: Node) -> Replacement:
    (x, words, *scales), dtype = node.operands, node.result.dtype
    if FORMATS[node["format"]].dtype is DType.i8:
        words = prims.after(words, x)
    codes = packing.from_words(packing.from_panels(words, node["columns"]), node["format"])
    weights = ops.convert(codes, dtype)
    for each in scales:
        rows = ops.convert(packing.from_panels(each, node["columns"]), dtype)
        weights *= ops.repeat_interleave(rows, 1, x.shape[1] // rows.shape[1])
    return ops.flatten(prims.matmul(ops.convert(x, dtype), ops.swap_axes(weights)))
