"""Records reads and writes of device tensors. Making a view records nothing; using one does."""

import functools
import math
from collections.abc import Sequence

import torch

from pyxc.capture.core import layouts
from pyxc.capture.core.nodes import Call, Node, intern
from pyxc.capture.core.storage import Layout, Storage
from pyxc.capture.execution import scheduler
from pyxc.capture.recording import host
from pyxc.errors import Unsupported
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import OperandRef
from pyxc.ir.types import TensorType
from pyxc.lower.aten import strided
from pyxc.lower.aten.promotion import IR_DTYPES, ir_dtype

_remember = functools.lru_cache(maxsize=16384)
_fills = _remember(layouts.fills)


def read(tensor: torch.Tensor, storage: Storage, layout: Layout) -> Node:
    """The tensor's value."""
    node = storage.node
    if node is None or 0 in layout[0]:
        if node is None:
            storage.require_not_lost()
        return _zeros(layout)
    if layout == storage.layout:
        return node
    node, held = _seen_as(storage, layout)
    call, scalars = _access(held, layout, tensor.storage_offset(), False)
    return node if call is None else Node(call, (node,), scalars, call.result_types[0])


def write(tensor: torch.Tensor, storage: Storage, layout: Layout, value: Node) -> None:
    """Functionalizes a write: the storage gets its old contents with `value` in the view."""
    if 0 in layout[0]:
        return
    if _fills(layout, storage.size):
        storage.assign(value, layout)
        return
    if storage.node is not None:
        old, old_layout = _seen_as(storage, layout)
    else:
        storage.require_not_lost()
        old_layout = ((storage.size // layout[2].itemsize,), (1,), layout[2])
        old = _zeros(old_layout)
    call, scalars = _access(old_layout, layout, tensor.storage_offset(), True)
    storage.assign(Node(call, (old, value), scalars, old.type), old_layout)


def is_reinterpreted(storage: Storage, dtype: torch.dtype) -> bool:
    """Whether a tensor of `dtype` sees the storage's bytes as something other than they are."""
    if storage.layout is None:
        return storage.size % dtype.itemsize != 0
    return storage.layout[2] is not dtype


def _seen_as(storage: Storage, view: Layout) -> tuple[Node, Layout]:
    """The storage's contents and their layout, in the dtype of a view."""
    node, held, dtype = storage.node, storage.layout, view[2]
    assert node is not None
    assert held is not None
    if held[2] is dtype:
        return node, held
    fits = dtype in IR_DTYPES and storage.size % dtype.itemsize == 0
    if fits and strided.can_reinterpret(node.type.dtype, IR_DTYPES[dtype]):
        flat = TensorType(IR_DTYPES[dtype], (storage.size // dtype.itemsize,))
        attributes = {"storage": OperandRef(0), "layout": _settled(*held[:2])}
        call = intern(Call(strided.REINTERPRET, attributes, (flat,)))
        return Node(call, (node,), (), flat), ((storage.size // dtype.itemsize,), (1,), dtype)
    scheduler.collect()
    if not fits or storage.before is not None or storage.node is not node:
        raise Unsupported(f"a {dtype} view of {held[2]} data has no compiled form")
    # Computed contents are retyped permanently. `torch.load`, for example, stores bytes.
    retyped, layout = host.node_of(host.computed_contents(storage), view)
    # Keep the serial number, which decides whether a failed check rolls the value back.
    retyped.serial = node.serial
    storage.restore(retyped, layout)
    return retyped, layout


def _zeros(layout: Layout) -> Node:
    call = _zeros_call(layout[0], layout[2])
    return Node(call, (), (), call.result_types[0])


@_remember
def _zeros_call(shape: tuple[int, ...], dtype: torch.dtype) -> Call:
    return intern(Call(strided.ZEROS, {}, (TensorType(ir_dtype(dtype), tuple(shape)),)))


@_remember
def _access(
    held: Layout, view: Layout, offset: int, is_write: bool
) -> tuple[Call | None, tuple[int, ...]]:
    """The call that reads or writes a view, and its scalars. None if the view is the contents."""
    (shape, strides, _), count = view, math.prod(held[0])
    if (slack := count - layouts.span(shape, strides)) < offset:
        raise RuntimeError(f"a view of size {list(shape)} at {offset} exceeds its storage")
    is_box = strided.is_box_at(count, shape, strides, offset)
    return _access_call(held, view, is_write, slack > 0, is_box), (offset,) * (slack > 0)


@_remember
def _access_call(
    held: Layout, view: Layout, is_write: bool, can_move: bool, is_box: bool
) -> Call | None:
    """Cached without the offset, which changes at every step of a decoding loop."""
    (held_shape, held_strides, dtype), (shape, strides, _) = held, view
    # An axis of size 1 may have any stride, which must not make equal graphs differ.
    strides, held_strides = _settled(shape, strides), _settled(held_shape, held_strides)
    if not is_write and (tuple(shape), strides) == (tuple(held_shape), held_strides):
        return None
    attributes = {
        "storage": OperandRef(0),
        "layout": held_strides,
        **({"update": OperandRef(1)} if is_write else {}),
        "strides": strides,
        "offset": OperandRef(0, is_scalar=True) if can_move else 0,
        "is_box": is_box,
    }
    result = TensorType(ir_dtype(dtype), tuple(held_shape if is_write else shape))
    op = strided.WRITE if is_write else strided.READ
    return intern(Call(op, attributes, (result,), (DType.i64,) * can_move))


def _settled(shape: Sequence[int], strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
