"""Expands `packed_matmul`, for a target that has no kernel that reads packed weights."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.library import packing
from pyxc.ir.prims.packed import FORMATS
from pyxc.ir.rewrite import Replacement, on, rewrite


def expand_packed_matmuls(graph: Graph) -> Graph:
    """Unpacks floats at load. Integers are widened at each use, so that they stay narrow."""
    return rewrite(graph, _unpacked_matmul)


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
