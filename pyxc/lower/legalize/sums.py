"""Rewrites that bound the rounding error of long sums."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import product, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite

# The most elements that one accumulator may sum.
MAX_SUM_LENGTH = 2048


def split_long_sums(graph: Graph) -> Graph:
    """IREE adds in sequence, so that four million times 0.1 comes to 384,525."""
    return rewrite(graph, _sum_in_stages, repeat=True)


def accumulate_in_f32(graph: Graph) -> Graph:
    """IREE keeps a running total of f16 or bf16 in that type, where it soon stops growing."""
    return rewrite(graph, _widen_total)


@on(prims.reduce_sum, prims.cumsum, prims.matmul)
def _widen_total(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)
    if node.result.dtype not in (DType.f16, DType.bf16):
        return None
    operands = (ops.convert(operand, DType.f32) for operand in node.operands)
    return ops.convert(node.op(*operands, **node.attributes), node.result.dtype)


@on(prims.reduce_sum)
def _sum_in_stages(node: Node) -> Replacement:
    (x,), axes = node.operands, sorted(node["axes"])
    sizes = [x.shape[axis] for axis in axes]
    if x.dtype is DType.f32 and not isinstance(product(sizes), int):
        # The length is symbolic, so the sum cannot be split into stages.
        return ops.convert(ops.sum_(ops.convert(x, DType.f64), axes), x.dtype)
    if not x.dtype.is_float or not surely_less(MAX_SUM_LENGTH, product(sizes)):
        return None
    inner = [
        axis for at, axis in enumerate(axes) if not surely_less(MAX_SUM_LENGTH, product(sizes[at:]))
    ]
    if not inner:
        if not isinstance(sizes[-1], int):
            return None
        x, inner = _split_axis(x, axes[-1], sizes[-1]), [axes[-1] + 1]
    rest = [axis for axis in axes if axis not in inner]
    return ops.sum_(prims.barrier(ops.sum_(x, inner)), rest)


def _split_axis(x: Value, axis: int, length: int) -> Value:
    """Splits one long axis into two, padding with zeros only if no suitable divisor exists."""
    divisors = (size for size in range(MAX_SUM_LENGTH, 63, -1) if length % size == 0)
    chunk = next(divisors, MAX_SUM_LENGTH)
    x = ops.pad_end(x, axis, -length % chunk)
    return ops.reshape(x, (*x.shape[:axis], -(-length // chunk), chunk, *x.shape[axis + 1 :]))
