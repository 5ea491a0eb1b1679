"""The form of a matrix product."""

from pyxc.ir import ops, prims
from pyxc.ir.analysis import Source
from pyxc.ir.dims import Dim, ceil_divide, divides, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import TensorType
from pyxc.lower import machines
from pyxc.lower.fusion import formulas, selections
from pyxc.lower.fusion.access import Access, inner_stride
from pyxc.lower.fusion.storing import Store

_NARROW_PANEL = 16
# A longer running total drifts in f32, and its operands leave the cache before their next use.
LONGEST_CONTRACTION = 8192
# Below these, a copy into panels costs more than it saves.
_MIN_WORK = 1 << 12
_FEW_ROWS_TO_TRANSPOSE = 3
_FEW_ROWS_TO_COPY = 12
# Longer steps than this leave most of each cache line's set unused.
_LONGEST_STEP = 128
_STRIP_HEIGHTS = (12, 8)


def multiplied(store: Store, node: Node, x: Value, y: Value) -> Value:
    """The formula of a `matmul`, given those of its operands."""
    *outer, rows, columns = node.result.shape
    batch = product(outer)
    depth = node.operands[0].size // (batch * rows)
    x = _matrices(store, x, [batch, rows, depth], node.attributes.get("transpose_x", False))
    y = _matrices(store, y, [batch, depth, columns], node.attributes.get("transpose_y", False))
    if x.dtype is not DType.f32 or _suits_sums(y, batch, rows, depth, columns):
        shape = [batch, rows, depth, columns]
        x = store.split(store.computed(x, shape[:3]), shape[:3])
        terms = formulas.broadcast(x, shape, [0, 1, 2]) * formulas.broadcast(y, shape, [0, 2, 3])
        if x.dtype is DType.f32 and may_drift(depth):
            terms = ops.convert(terms, DType.f64)
        return ops.convert(store.reduced(prims.reduce_sum, terms, shape, [2]), x.dtype)
    left = _left_operand(store, x, batch, rows, depth, columns)
    panels = _panels(store, y, batch, rows, depth, columns)
    return formulas.load(store.schedule.store(prims.panel_matmul(left, panels, columns=columns)))


def may_drift(depth: Dim) -> bool:
    return not isinstance(depth, int) or depth > LONGEST_CONTRACTION


def _matrices(store: Store, formula: Value, shape: list[Dim], is_transposed: bool) -> Value:
    if not is_transposed:
        return store.split(formula, shape)
    stored = [shape[0], shape[2], shape[1]]
    return store.split(formulas.transposed(store.split(formula, stored), stored, [0, 2, 1]), shape)


def _suits_sums(y: Value, batch: Dim, rows: Dim, depth: Dim, columns: Dim) -> bool:
    """Whether to multiply elementwise and sum, which reads the right operand where it lies."""
    if depth == 1 or columns == 1 or estimate(rows * depth * columns) < _MIN_WORK:
        return True
    access = formulas.largest_read(y)
    if access is None or estimate(rows) > _FEW_ROWS_TO_TRANSPOSE:
        return False
    return inner_stride(access.split([batch, depth, columns])[1]) == 1


def _left_operand(store: Store, x: Value, batch: Dim, rows: Dim, depth: Dim, columns: Dim) -> Value:
    shape = [batch, rows, depth]
    x = store.split(store.computed(x, shape), shape)
    step = inner_stride(_access(x).split(shape)[2])
    is_reused = estimate(columns) > 2 * _panel_width(columns)
    heights = [n for n in _STRIP_HEIGHTS if n <= max(8, machines.current().max_tile_rows)]
    height = next((each for each in heights if divides(each, rows)), None)
    if estimate(step) > _LONGEST_STEP and is_reused and height:
        count = rows // height
        shape, order = [batch, count, height, depth], [0, 1, 3, 2]
        strips = store.contiguous(formulas.transposed(store.split(x, shape), shape, order))
        x = formulas.transposed(strips, [batch, count, depth, height], order)
    return prims.reshape(x, shape=(batch, rows, depth))


def _panel_width(columns: Dim) -> int:
    """Two vectors, so that each loaded element of the left operand is used twice."""
    width = 2 * machines.current().lanes
    is_wasteful = isinstance(columns, int) and -columns % width >= max(_NARROW_PANEL, columns / 4)
    return _NARROW_PANEL if is_wasteful else width


def _panels(store: Store, y: Value, batch: Dim, rows: Dim, depth: Dim, columns: Dim) -> Value:
    width = _panel_width(columns)
    count = ceil_divide(columns, width)
    zero, spare = ops.full(TensorType(DType.f32, (1,)), 0), count * width - columns
    y = selections.padded(store, y, zero, [batch, depth, columns], 2, 0, spare)
    split, shape = [batch, depth, count, width], [batch, count, depth, width]
    panels = formulas.transposed(store.split(y, split), split, [0, 2, 1, 3])
    if not _can_read_in_place(store, panels, shape, rows):
        panels = store.contiguous(panels)
    return prims.reshape(panels, shape=tuple(shape))


def _can_read_in_place(store: Store, panels: Value, shape: list[Dim], rows: Dim) -> bool:
    access = formulas.plain_view(panels)
    if access is None or not access.splits_into(shape):
        return False
    (_, _, steps, across), width = access.split(shape), shape[-1]
    if across != ((width, 1),):
        return False
    step = estimate(inner_stride(steps))
    if store.schedule.source_of(panels) is Source.PARAMETERS:
        return step == width
    return step <= _LONGEST_STEP or estimate(rows) <= _FEW_ROWS_TO_COPY


def _access(view: Value) -> Access:
    assert view.node is not None
    return Access.of(view.node)
