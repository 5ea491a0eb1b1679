"""Which nodes a kernel can compute. The rest are left to IREE."""

from pyxc.ir import prims
from pyxc.ir.dtypes import DType, Kind
from pyxc.ir.graph import Node
from pyxc.ir.shape_env import assume_less

MOVES = frozenset(
    {prims.reshape, prims.transpose, prims.broadcast, prims.slice_, prims.reverse, prims.patches}
)
REDUCTIONS = frozenset({prims.reduce_sum, prims.reduce_max, prims.reduce_min})

_HALVES = frozenset({DType.f16, DType.bf16})
_ON_FLOATS = frozenset({prims.div, prims.floor, prims.round_, prims.sqrt, prims.rsqrt})
# IREE has polynomials for these only in f32.
_ON_F32 = frozenset({prims.exp, prims.log, prims.tanh, prims.erf})
_ON_ANY_NUMBER = frozenset(
    {
        *(prims.neg, prims.abs_, prims.add, prims.sub, prims.mul, prims.max_, prims.min_),
        *(prims.not_, prims.and_, prims.or_, prims.xor, prims.shift_left, prims.shift_right),
        *(prims.equal, prims.not_equal, prims.less, prims.less_equal, prims.iota, *REDUCTIONS),
    }
)
_COPIES = MOVES | {prims.select, prims.bitcast, prims.gather, prims.read_box}
# Each element of a concatenation reads from every part.
_MAX_PARTS = 4


def can_fuse(node: Node) -> bool:
    values, op = (*node.operands, *node.results), node.op
    dtypes = {each.dtype for each in values}
    if any(each.is_complex or each is DType.u8 for each in dtypes):
        return False
    if not all(assume_less(0, size) for each in values for size in each.shape):
        return False
    if op is prims.convert:
        return _can_convert(node.operands[0].dtype, node.result.dtype)
    if op is prims.pad:
        return not any(node["between"])
    if op is prims.concatenate:
        return len(node.operands) <= _MAX_PARTS
    if op in (prims.constant, prims.dimension):
        return node.result.size == 1
    if op is prims.matmul and not all(each.type.is_static for each in values):
        # IREE may ask for an unbounded stack for these.
        return dtypes.isdisjoint(_HALVES)
    if op is prims.matmul or op in _ON_F32:
        return dtypes == {DType.f32}
    if op in _ON_ANY_NUMBER or (op in _ON_FLOATS and node.result.dtype.is_float):
        return dtypes.isdisjoint(_HALVES)
    return op in _COPIES


def _can_convert(old: DType, new: DType) -> bool:
    if old in _HALVES or new in _HALVES:
        return DType.f32 in (old, new)
    return not (old.is_float and new.kind is Kind.INTEGER and new.bits < 32)
