"""What each primitive becomes in portable StableHLO."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.primitive import PRIMITIVES
from pyxc.ir.types import TensorType, static
from pyxc.lower.stablehlo.emitter import Emitter, emits
from pyxc.lower.stablehlo.mlir import Handle, attribute, elements, integer, integers

_DIRECT: dict[Any, str] = {
    prims.neg: "negate",
    prims.abs_: "abs",
    prims.not_: "not",
    prims.floor: "floor",
    prims.sqrt: "sqrt",
    prims.rsqrt: "rsqrt",
    prims.exp: "exponential",
    prims.log: "log",
    prims.cos: "cosine",
    prims.tanh: "tanh",
    prims.erf: "chlo.erf",
    prims.add: "add",
    prims.sub: "subtract",
    prims.mul: "multiply",
    prims.div: "divide",
    prims.pow_: "power",
    prims.max_: "maximum",
    prims.min_: "minimum",
    prims.and_: "and",
    prims.or_: "or",
    prims.xor: "xor",
    prims.shift_left: "shift_left",
    prims.shift_right: "shift_right_logical",
    prims.select: "select",
    prims.convert: "convert",
    prims.write_box: "dynamic_update_slice",
    prims.barrier: "optimization_barrier",
}
_COMPARISONS: dict[Any, str] = {
    prims.equal: "EQ",
    prims.not_equal: "NE",
    prims.less: "LT",
    prims.less_equal: "LE",
}


@emits(*_DIRECT)
def direct(e: Emitter, node: Node, *operands: Handle) -> Handle:
    return e.op(_DIRECT[node.op], node.result.type, *operands)


@emits(*_COMPARISONS)
def compare(e: Emitter, node: Node, x: Handle, y: Handle) -> Handle:
    direction = attribute(f"#stablehlo<comparison_direction {_COMPARISONS[node.op]}>")
    return e.op("compare", node.result.type, x, y, comparison_direction=direction)


@emits(prims.constant)
def constant(e: Emitter, node: Node) -> Handle:
    value, dtype = node["value"], node.result.dtype
    if not dtype.is_complex:
        return e.constant(value, dtype)
    # The bindings cannot hold a complex literal.
    parts = (e.constant(part, dtype.part) for part in (value.real, value.imag))
    return e.op("complex", node.result.type, *parts)


@emits(prims.iota)
def iota(e: Emitter, node: Node) -> Handle:
    result = node.result.type
    if result.is_static:
        return e.op("iota", result, iota_dimension=integer(0))
    return e.op("dynamic_iota", result, e.sizes(result.shape), iota_dimension=integer(0))


@emits(prims.dimension)
def dimension(e: Emitter, node: Node) -> Handle:
    return e.size(node["size"])


@emits(prims.reshape)
def reshape(e: Emitter, node: Node, x: Handle) -> Handle:
    return _reshape(e, x, node.result.type)


def _reshape(e: Emitter, x: Handle, result: TensorType) -> Handle:
    if result.is_static:
        return e.op("reshape", result, x)
    return e.op("dynamic_reshape", result, x, e.sizes(result.shape))


@emits(prims.transpose)
def transpose(e: Emitter, node: Node, x: Handle) -> Handle:
    return e.op("transpose", node.result.type, x, permutation=integers(node["order"]))


@emits(prims.broadcast)
def broadcast(e: Emitter, node: Node, x: Handle) -> Handle:
    result, axes = node.result.type, integers(node["axes"])
    if result.is_static:
        return e.op("broadcast_in_dim", result, x, broadcast_dimensions=axes)
    return e.op(
        "dynamic_broadcast_in_dim",
        result,
        x,
        e.sizes(result.shape),
        broadcast_dimensions=axes,
        known_nonexpanding_dimensions=integers(range(len(node["axes"]))),
    )


@emits(prims.slice_)
def slice_(e: Emitter, node: Node, x: Handle) -> Handle:
    return _slice(e, x, node.result.type, node["start"], node["step"])


def _slice(
    e: Emitter, x: Handle, result: TensorType, start: Sequence[Dim], step: Sequence[int]
) -> Handle:
    ranges = zip(start, result.shape, step, strict=True)
    limit = [first + (count - 1) * by + 1 for first, count, by in ranges]
    if not all(isinstance(each, int) for each in (*start, *limit)):
        return e.op("real_dynamic_slice", result, x, e.sizes(start), e.sizes(limit), e.sizes(step))
    bounds = {"start_indices": start, "limit_indices": limit, "strides": step}
    return e.op("slice", result, x, **{name: integers(each) for name, each in bounds.items()})


@emits(prims.pad)
def pad(e: Emitter, node: Node, x: Handle, fill: Handle) -> Handle:
    low, high, between = node["low"], node["high"], node["between"]
    if node.symbolic_attributes:
        return e.op("dynamic_pad", node.result.type, x, fill, *map(e.sizes, (low, high, between)))
    return e.op(
        "pad",
        node.result.type,
        x,
        fill,
        edge_padding_low=integers(low),
        edge_padding_high=integers(high),
        interior_padding=integers(between),
    )


@emits(prims.concatenate)
def concatenate(e: Emitter, node: Node, *parts: Handle) -> Handle:
    return e.op("concatenate", node.result.type, *parts, dimension=integer(node["axis"]))


@emits(prims.reverse)
def reverse(e: Emitter, node: Node, x: Handle) -> Handle:
    return e.op("reverse", node.result.type, x, dimensions=integers(node["axes"]))


@emits(prims.read_box)
def read_box(e: Emitter, node: Node, x: Handle, *starts: Handle) -> Handle:
    result = node.result.type
    if result.is_static:
        return e.op("dynamic_slice", result, x, *starts, slice_sizes=integers(result.shape))
    # Unlike `dynamic_slice`, `real_dynamic_slice` does not move its box inside.
    vector, one = TensorType(DType.i64, (result.rank,)), TensorType(DType.i64, (1,))
    parts = (e.op("reshape", one, e.op("convert", one.with_shape(()), each)) for each in starts)
    wanted = e.op("concatenate", vector, *parts, dimension=integer(0))
    room = [size - count for size, count in zip(node.operands[0].shape, result.shape, strict=True)]
    start = e.op("clamp", vector, e.sizes([0] * result.rank), wanted, e.sizes(room))
    limit = e.op("add", vector, start, e.sizes(result.shape))
    return e.op("real_dynamic_slice", result, x, start, limit, e.sizes([1] * result.rank))


@emits(prims.gather)
def gather(e: Emitter, node: Node, table: Handle, rows: Handle) -> Handle:
    result, count = node.result.type, node.operands[1].rank
    numbers = attribute(
        f"#stablehlo.gather<offset_dims = {list(range(count, result.rank))}, "
        f"collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = {count}>"
    )
    row = result.with_shape((1, *result.shape[count:]))
    if row.is_static:
        sizes = integers(row.shape)
        return e.op("gather", result, table, rows, dimension_numbers=numbers, slice_sizes=sizes)
    return e.op(
        "dynamic_gather", result, table, rows, e.sizes(row.shape), dimension_numbers=numbers
    )


@emits(prims.scatter)
def scatter(e: Emitter, node: Node, *operands: Handle) -> list[Handle]:
    element = node.result.type.with_shape(())
    merge = PRIMITIVES[node.attributes.get("combine", "add")]
    combine = trace(merge if node["accumulate"] else lambda old, new: new, element, element)
    numbers = attribute(
        f"#stablehlo.scatter<update_window_dims = {list(range(1, node.result.rank))}, "
        "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    )
    return e.op_with_regions(
        "scatter", node.result_types, operands, [combine], scatter_dimension_numbers=numbers
    )


@emits(prims.reduce_sum, prims.reduce_max, prims.reduce_min)
def simple_reduction(e: Emitter, node: Node, x: Handle) -> list[Handle]:
    assert isinstance(node.op, prims.Reduction)
    element = node.result.type.with_shape(())
    operands = [x, e.constant(node.op.identity(element.dtype), element.dtype)]
    body, axes = trace(node.op.combine, element, element), integers(node["axes"])
    return e.op_with_regions("reduce", node.result_types, operands, [body], dimensions=axes)


@emits(prims.reduce)
def reduce(e: Emitter, node: Node, *operands: Handle) -> list[Handle]:
    axes = integers(node["axes"])
    return e.op_with_regions("reduce", node.result_types, operands, [node["body"]], dimensions=axes)


@emits(prims.cumsum)
def cumsum(e: Emitter, node: Node, x: Handle) -> list[Handle]:
    result = node.result.type
    window = [static(size) if axis == node["axis"] else 1 for axis, size in enumerate(result.shape)]
    element = result.with_shape(())
    return e.op_with_regions(
        "reduce_window",
        [result],
        [x, e.constant(0, result.dtype)],
        [trace(prims.add, element, element)],
        window_dimensions=integers(window),
        padding=_padding([size - 1 for size in window], [0] * result.rank),
    )


@emits(prims.matmul)
def matmul(e: Emitter, node: Node, x: Handle, y: Handle) -> Handle:
    batch = list(range(node.operands[0].rank - 2))
    rows, columns = len(batch), len(batch) + 1
    of_x = rows if node.attributes.get("transpose_x") else columns
    of_y = columns if node.attributes.get("transpose_y") else rows
    numbers = attribute(
        f"#stablehlo.dot<lhs_batching_dimensions = {batch}, rhs_batching_dimensions = {batch}, "
        f"lhs_contracting_dimensions = [{of_x}], rhs_contracting_dimensions = [{of_y}]>"
    )
    return e.op("dot_general", node.result.type, x, y, dot_dimension_numbers=numbers)


@emits(prims.convolution)
def convolution(e: Emitter, node: Node, x: Handle, filters: Handle) -> Handle:
    space = ", ".join(map(str, range(node.result.rank - 2)))
    layouts = f"#stablehlo.conv<[b, f, {space}]x[o, i, {space}]->[b, f, {space}]>"
    return e.op(
        "convolution",
        node.result.type,
        x,
        filters,
        dimension_numbers=attribute(layouts),
        window_strides=integers(node["stride"]),
        rhs_dilation=integers(node["dilation"]),
        padding=_padding(node["low"], node["high"]),
        feature_group_count=integer(node["groups"]),
        batch_group_count=integer(1),
    )


@emits(prims.patches)
def patches(e: Emitter, node: Node, x: Handle) -> Handle:
    result, last = node.result.type, node.operands[0].rank - 1
    one_tap = result.with_shape((*result.shape[:last], result.shape[-1]))
    taps = []
    for place in itertools.product(*map(range, node["window"])):
        start = [at * gap for at, gap in zip(place, node["dilation"], strict=True)]
        taps.append(_slice(e, x, one_tap, [0, *start, 0], [1, *node["stride"], 1]))
    joined = result.with_shape((*result.shape[:last], math.prod(node["window"]) * result.shape[-1]))
    return _reshape(e, e.op("concatenate", joined, *taps, dimension=integer(last)), result)


@emits(prims.while_)
def while_(e: Emitter, node: Node, *state: Handle) -> list[Handle]:
    return e.op_with_regions("while", node.result_types, state, [node["condition"], node["body"]])


@emits(prims.if_)
def if_(e: Emitter, node: Node, flag: Handle, *operands: Handle) -> list[Handle]:
    return e.branch(flag, node, operands)


@emits(prims.after, prims.copy, prims.donate)
def first_operand(e: Emitter, node: Node, x: Handle, *_: Handle) -> Handle:
    return x


@emits(prims.call)
def call(e: Emitter, node: Node, *operands: Handle) -> list[Handle]:
    return e.nodes(node["body"], operands)


def _padding(low: Sequence[int], high: Sequence[int]) -> Handle:
    return elements(DType.i64.cast(np.transpose([low, high])))
