"""Checks that a strided access stays inside its operand, as far as its constants show.

With symbols, only what is outside for all their values is refused.
"""

from collections.abc import Callable
from typing import Any

from pyxc.errors import IRError
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, SymbolicDim, surely_less
from pyxc.ir.graph import Node, OperandRef, Value
from pyxc.ir.primitive import require
from pyxc.ir.types import Shape, TensorType


def check_access(node: Node, where: str) -> None:
    """Raises `IRError`. A primitive must have passed its type rule."""
    if check := _CHECKS.get(node.op.name):
        check(node, where)


def _view(node: Node, where: str) -> None:
    source, *shifts = node.operands
    sizes = node["sizes"]
    require(not _any_negative(sizes), f"{where} has a negative size in {list(sizes)}")
    shift = ops.splat_of(shifts[0]) if shifts else 0
    if shift is not None:
        _require_inside(source.type, node["offset"] + int(shift), sizes, node["strides"], where)


def _kernel(node: Node, where: str) -> None:
    rows, columns = node["rows"], node["columns"]
    require(not _any_negative((rows, columns)), f"{where} has a negative count of rows or columns")
    for each in node["body"].nodes:
        if isinstance(each.op, prims.Reduction):
            terms = each.operands[0].type
            require(
                not surely_less(terms.size, rows * columns),
                f"{where} has {rows} by {columns} elements, but reduces only {terms}",
            )


def _storage_read(node: Node, where: str) -> None:
    require(len(node.results) == 1, f"{where} must give one result")
    _strided(node, "storage", node.result.shape, "strides", "offset", where)


def _storage_write(node: Node, where: str) -> None:
    _strided(node, "storage", _tensor(node, "update", where).shape, "strides", "offset", where)


def _storage_reinterpret(node: Node, where: str) -> None:
    _require_layout(node, _tensor(node, "storage", where), where)


def _as_strided(node: Node, where: str) -> None:
    # Without a layout it has no lowering.
    if node.attributes.get("layout") is not None and len(node.results) == 1:
        _strided(node, "self", node.result.shape, "stride", "storage_offset", where)


def _strided(node: Node, source: str, shape: Shape, strides: str, offset: str, where: str) -> None:
    storage = _tensor(node, source, where)
    _require_layout(node, storage, where)
    steps, first = _strides(node, strides, len(shape), where), node.attributes.get(offset) or 0
    if isinstance(first, OperandRef):
        # An offset that is known only at run time is checked as if it were 0.
        literal = ops.splat_of(node.operands[first.position])
        first = 0 if literal is None else literal.item()
    require(_is_dim(first), f"the {offset} of {where} must be an integer")
    _require_inside(storage.type, first, shape, steps, where)


def _require_layout(node: Node, storage: Value, where: str) -> None:
    layout = _strides(node, "layout", storage.rank, where)
    _require_inside(storage.type, 0, storage.shape, layout, f"the layout of {where}")


def _require_inside(
    operand: TensorType, offset: Dim, sizes: Shape, strides: Shape, where: str
) -> None:
    if 0 in sizes:
        return
    first = last = offset
    for size, stride in zip(sizes, strides, strict=True):
        if surely_less(stride, 0):
            first += (size - 1) * stride
        else:
            last += (size - 1) * stride
    if surely_less(first, 0) or surely_less(operand.size - 1, last):
        place = first if surely_less(first, 0) else last
        raise IRError(f"{where} reaches element {place}, outside the {operand.size} of {operand}")


def _tensor(node: Node, name: str, where: str) -> Value:
    reference = node.attributes.get(name)
    if not isinstance(reference, OperandRef):
        raise IRError(f"{where} needs a tensor as its {name}")
    return node.operands[reference.position]


def _strides(node: Node, name: str, rank: int, where: str) -> Shape:
    strides: Any = node.attributes.get(name)
    fits = isinstance(strides, tuple) and len(strides) == rank and all(map(_is_dim, strides))
    require(fits, f"the {name} of {where} must be a list of {rank} dimensions")
    require(not _any_negative(strides), f"the {name} of {where} must not be negative")
    return tuple(strides)


def _is_dim(value: Any) -> bool:
    return isinstance(value, int | SymbolicDim) and not isinstance(value, bool)


def _any_negative(dims: Shape) -> bool:
    return any(surely_less(each, 0) for each in dims)


_CHECKS: dict[str, Callable[[Node, str], None]] = {
    prims.view.name: _view,
    prims.kernel.name: _kernel,
    "storage.read": _storage_read,
    "storage.write": _storage_write,
    "storage.reinterpret": _storage_reinterpret,
    "aten.as_strided": _as_strided,
}
