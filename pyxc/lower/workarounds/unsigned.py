"""IREE fails to compile many ops on unsigned types, so `u8` is held as `i8` with the same bits."""

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.editing import splice
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite
from pyxc.ir.types import TensorType

# These depend on the numbers that the bits stand for. Other ops move bits, or wrap around.
_SIGN_DEPENDENT = frozenset(
    {
        *(prims.less, prims.less_equal, prims.max_, prims.min_, prims.abs_, prims.div, prims.rem),
        *(prims.reduce_max, prims.reduce_min, prims.sort),
    }
)


def make_bytes_signed(graph: Graph) -> Graph:
    """Leaves `u8` only in a graph's inputs and outputs, where a bitcast meets it."""
    return rewrite(graph, _on_signed_bytes, in_regions=_signed_region)


def _on_signed_bytes(node: Node) -> Replacement:
    op, attributes = node.op, dict(node.attributes)
    if all(each.dtype is not DType.u8 for each in node.operands + node.results):
        return None
    assert isinstance(op, Primitive)
    operands = list(map(_signed, node.operands))
    if op is prims.convert or op in _SIGN_DEPENDENT or attributes.get("combine") in ("max", "min"):
        operands = list(map(_zero_extended, node.operands))
    if op is prims.constant:
        attributes["value"] = node["value"].view(DType.i8.numpy)
    if attributes.get("dtype") is DType.u8:
        attributes["dtype"] = DType.i8
    results = operands if op is prims.bitcast else op.apply(*operands, **attributes)
    return [
        prims.bitcast(ops.convert(new, DType.i8), dtype=DType.u8) if old.dtype is DType.u8 else new
        for new, old in zip(results, node.results, strict=True)
    ]


def _signed_region(region: Graph) -> Graph:
    if DType.u8 not in region.dtypes():
        return region

    def body(*inputs: Value) -> list[Value]:
        pairs = zip(inputs, region.inputs, strict=True)
        given = [x if x.type == old.type else prims.bitcast(x, dtype=DType.u8) for x, old in pairs]
        return list(map(_signed, splice(region, given)))

    return make_bytes_signed(trace(body, *map(_signed_type, region.input_types)))


def _signed_type(type_: TensorType) -> TensorType:
    return type_.with_dtype(DType.i8) if type_.dtype is DType.u8 else type_


def _signed(x: Value) -> Value:
    if x.dtype is not DType.u8:
        return x
    cast = x.made_by(prims.bitcast)
    return _signed(cast.operands[0]) if cast else prims.bitcast(x, dtype=DType.i8)


def _zero_extended(x: Value) -> Value:
    return ops.convert(_signed(x), DType.i32) & 0xFF if x.dtype is DType.u8 else x
