"""Rewrites around the places where IREE computes a wrong number."""

import math

from pyxc.ir import floats, ops, prims
from pyxc.ir.dims import product, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite

# The most elements that one running total takes in.
LONGEST_SUM = 2048


def expand_pow(graph: Graph) -> Graph:
    """IREE's `power` is `exp(y * log(x))`: NaN for `(-2)^2`, `0^0` and `inf^0`."""
    return rewrite(graph, _pow_through_f64)


def convert_bytes_through_integers(graph: Graph) -> Graph:
    """IREE saturates a float that does not fit a narrow integer, where PyTorch wraps."""
    return rewrite(graph, _convert_through_i64)


def split_long_sums(graph: Graph) -> Graph:
    """IREE adds in sequence, so that four million times 0.1 comes to 384,525."""
    return rewrite(graph, _sum_in_stages, repeat=True)


def isolate_interior_pads(graph: Graph) -> Graph:
    """IREE merges a pad into the next one, and forgets the gaps between its elements."""
    return rewrite(graph, _hide_gaps)


def accumulate_in_f32(graph: Graph) -> Graph:
    """IREE keeps a running total of f16 or bf16 in that type, where it soon stops growing."""
    return rewrite(graph, _widen_total)


@on(prims.pad)
def _hide_gaps(node: Node) -> Replacement:
    if not any(node["between"]):
        return None
    return prims.barrier(prims.pad(*node.operands, **node.attributes))


@on(prims.reduce_sum, prims.cumsum, prims.matmul)
def _widen_total(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)
    if node.result.dtype not in (DType.f16, DType.bf16):
        return None
    operands = (ops.convert(operand, DType.f32) for operand in node.operands)
    return ops.convert(node.op(*operands, **node.attributes), node.result.dtype)


@on(prims.pow_)
def _pow_through_f64(node: Node) -> Replacement:
    x, y = node.operands
    # In f32, the logarithm's rounding error is multiplied by the exponent.
    wide_size, wide_y = ops.convert(prims.abs_(x), DType.f64), ops.convert(y, DType.f64)
    power = ops.convert(prims.exp(wide_y * prims.log(wide_size)), x.dtype)
    return pow_with_special_cases(x, y, power)


def pow_with_special_cases(x: Value, y: Value, power_of_size: Value) -> Value:
    size = prims.abs_(x)
    is_whole = ops.equal(prims.floor(y), y)
    is_odd = is_whole & ops.not_equal(prims.floor(y * 0.5), y * 0.5)
    result = floats.negated_where(is_odd & floats.sign_bit(x), power_of_size)
    result = ops.where((x < 0) & (size < math.inf) & ~is_whole, math.nan, result)
    is_one = ops.equal(y, 0) | ops.equal(x, 1)
    is_one = is_one | (ops.equal(x, -1) & ops.equal(prims.abs_(y), math.inf))
    return ops.where(is_one, 1, result)


@on(prims.convert)
def _convert_through_i64(node: Node) -> Replacement:
    (x,), dtype = node.operands, node["dtype"]
    if x.dtype.is_float and dtype in (DType.u8, DType.i8, DType.i16):
        return ops.convert(ops.convert(x, DType.i64), dtype)
    return None


@on(prims.reduce_sum)
def _sum_in_stages(node: Node) -> Replacement:
    (x,), axes = node.operands, sorted(node["axes"])
    sizes = [x.shape[axis] for axis in axes]
    if x.dtype is DType.f32 and not isinstance(product(sizes), int):
        # Its length is not known, so it cannot be cut into stages.
        return ops.convert(ops.sum_(ops.convert(x, DType.f64), axes), x.dtype)
    if not x.dtype.is_float or not surely_less(LONGEST_SUM, product(sizes)):
        return None
    inner = [
        axis for at, axis in enumerate(axes) if not surely_less(LONGEST_SUM, product(sizes[at:]))
    ]
    if not inner:
        if not isinstance(sizes[-1], int):
            return None
        x, inner = _split_axis(x, axes[-1], sizes[-1]), [axes[-1] + 1]
    rest = [axis for axis in axes if axis not in inner]
    return ops.sum_(prims.barrier(ops.sum_(x, inner)), rest)


def _split_axis(x: Value, axis: int, length: int) -> Value:
    """Turns one long axis into two, padding with zeros only if no fair divisor exists."""
    divisors = (size for size in range(LONGEST_SUM, 63, -1) if length % size == 0)
    chunk = next(divisors, LONGEST_SUM)
    x = ops.pad_end(x, axis, -length % chunk)
    return ops.reshape(x, (*x.shape[:axis], -(-length // chunk), chunk, *x.shape[axis + 1 :]))
