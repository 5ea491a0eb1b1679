"""Lowers a matmul to a GEMM over packed panels, or to a fused multiply and sum."""

from pyxc.ir import ops, prims
from pyxc.ir.analysis import Source
from pyxc.ir.dims import Dim, ceil_divide, divides, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.prims.packed import FORMATS
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import TensorType
from pyxc.lower.fusion import expressions, selections
from pyxc.lower.fusion.access import Access, inner_stride
from pyxc.lower.fusion.materializer import Materializer
from pyxc.lower.machines import Machine

# With a longer K, an f32 accumulator loses accuracy, and the operands leave the cache before their
# next use.
MAX_CONTRACTION_LENGTH = 8192
# Below these sizes, packing the right operand into panels costs more than it saves.
_MIN_WORK = 1 << 12
_FEW_ROWS_TO_TRANSPOSE = 3
_FEW_ROWS_TO_COPY = 12
# A longer stride along K maps to few cache sets, and leaves most of the cache unused.
_MAX_K_STRIDE = 128


def lower_matmul(memory: Materializer, node: Node, x: Value, y: Value) -> Value:
    """The fused expression for a `matmul`, given those of its operands."""
    *outer, rows, columns = node.result.shape
    batch = product(outer)
    k = node.operands[0].shape[-2 if node.attributes.get("transpose_x") else -1]
    x = _matrices(memory, x, [batch, rows, k], node.attributes.get("transpose_x", False))
    y = _matrices(memory, y, [batch, k, columns], node.attributes.get("transpose_y", False))
    is_gpu = memory.schedule.machine.gpu is not None
    prefers_sum = _is_thin(rows, k, columns) or (
        rows == 1 if is_gpu else _would_pack_for_little(y, batch, rows, k, columns)
    )
    if x.dtype not in (DType.f32, DType.f64) or prefers_sum:
        shape = [batch, rows, k, columns]
        x = memory.factor(x, shape[:3], memory.computed)
        terms = expressions.broadcast(x, shape, [0, 1, 2]) * expressions.broadcast(
            y, shape, [0, 2, 3]
        )
        if x.dtype is DType.f32 and may_drift(k) and not is_gpu:
            terms = ops.convert(terms, DType.f64)
        return ops.convert(memory.reduced(prims.reduce_sum, terms, shape, [2]), x.dtype)
    if is_gpu:
        # Its kernel copies tiles through any strides, so the right operand is one panel, in place.
        left = prims.reshape(
            memory.factor(x, [batch, rows, k], memory.computed), shape=(batch, rows, k)
        )
        y = memory.factor(y, [batch, k, columns], memory.computed)
        panels = prims.reshape(y, shape=(batch, 1, k, columns))
    else:
        left = _left_operand(memory, x, batch, rows, k, columns)
        panels = _panels(memory, y, batch, rows, k, columns)
    return expressions.load(
        memory.schedule.materialize(
            prims.panel_matmul(left, panels, columns=columns, **prims.precision_of(node))
        )
    )


def lower_packed_matmul(memory: Materializer, node: Node, x: Value, *packed: Value) -> Value:
    """Its kernel reads a word's worth of `x` at once, and whole groups within one run of it."""
    shape, count = node.operands[0].shape, len(FORMATS[node["format"]].places)
    x = memory.split(memory.computed(x, shape), shape)
    runs = _access(x).split(shape)[1]
    is_whole = len(runs) == 1 or (not packed[1:] and divides(count, runs[-1].size))
    x = x if inner_stride(runs) == 1 and is_whole else memory.contiguous(x)
    views = zip((x, *map(memory.contiguous, packed)), node.operands, strict=True)
    operands = (prims.reshape(view, shape=each.shape) for view, each in views)
    return expressions.load(
        memory.schedule.materialize(prims.packed_matmul(*operands, **node.attributes))
    )


def may_drift(k: Dim) -> bool:
    return not isinstance(k, int) or k > MAX_CONTRACTION_LENGTH


def _matrices(
    memory: Materializer, expression: Value, shape: list[Dim], is_transposed: bool
) -> Value:
    if not is_transposed:
        return memory.split(expression, shape)
    stored = [shape[0], shape[2], shape[1]]
    return memory.split(
        expressions.transposed(memory.split(expression, stored), stored, [0, 2, 1]), shape
    )


def _is_thin(rows: Dim, k: Dim, columns: Dim) -> bool:
    return k == 1 or columns == 1 or estimate(rows * k * columns) < _MIN_WORK


def _would_pack_for_little(y: Value, batch: Dim, rows: Dim, k: Dim, columns: Dim) -> bool:
    """Whether to multiply elementwise and sum, which avoids packing the right operand."""
    if rows == 1 and any(view.operands[1:] for view in expressions.reads_of(y)):
        # A dynamic slice, such as a window of a KV cache, would have to be copied for one use.
        return True
    access = expressions.largest_read(y)
    if access is None or estimate(rows) > _FEW_ROWS_TO_TRANSPOSE:
        return False
    return inner_stride(access.split([batch, k, columns])[1]) == 1


def _left_operand(
    memory: Materializer, x: Value, batch: Dim, rows: Dim, k: Dim, columns: Dim
) -> Value:
    shape = [batch, rows, k]
    x = memory.split(memory.computed(x, shape), shape)
    step = inner_stride(_access(x).split(shape)[2])
    machine = memory.schedule.machine
    is_reused = estimate(columns) > 2 * _panel_width(machine, columns, x.dtype)
    height = next((each for each in machine.strip_rows if divides(each, rows)), None)
    if estimate(step) > _MAX_K_STRIDE and is_reused and height:
        count = rows // height
        shape, order = [batch, count, height, k], [0, 1, 3, 2]
        strips = memory.contiguous(expressions.transposed(memory.split(x, shape), shape, order))
        x = expressions.transposed(strips, [batch, count, k, height], order)
    return prims.reshape(x, shape=(batch, rows, k))


def _panel_width(machine: Machine, columns: Dim, dtype: DType) -> int:
    width, narrow = (
        each * DType.f32.bits // dtype.bits
        for each in (machine.tile_columns, machine.narrow_tile_columns)
    )
    is_wasteful = isinstance(columns, int) and -columns % width >= max(narrow, columns / 4)
    return narrow if is_wasteful else width


def _panels(memory: Materializer, y: Value, batch: Dim, rows: Dim, k: Dim, columns: Dim) -> Value:
    width = _panel_width(memory.schedule.machine, columns, y.dtype)
    count = ceil_divide(columns, width)
    zero, spare = ops.full(TensorType(y.dtype, (1,)), 0), count * width - columns
    y = selections.padded(memory, y, zero, [batch, k, columns], 2, 0, spare)
    split, shape = [batch, k, count, width], [batch, count, k, width]
    panels = expressions.transposed(memory.split(y, split), split, [0, 2, 1, 3])
    if not _can_read_in_place(memory, panels, shape, rows):
        panels = memory.contiguous(panels)
    return prims.reshape(panels, shape=tuple(shape))


def _can_read_in_place(memory: Materializer, panels: Value, shape: list[Dim], rows: Dim) -> bool:
    access = expressions.plain_view(panels)
    if access is None or not access.splits_into(shape):
        return False
    (_, _, steps, across), width = access.split(shape), shape[-1]
    if across != ((width, 1),):
        return False
    step = estimate(inner_stride(steps))
    if memory.schedule.source_of(panels) is Source.PARAMETERS:
        return step == width
    return step <= _MAX_K_STRIDE or estimate(rows) <= _FEW_ROWS_TO_COPY


def _access(view: Value) -> Access:
    assert view.node is not None
    return Access.of(view.node)
