"""The operands of a hero or of a `strided` kernel, which are read where they lie."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.graph import Node, Value
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Register
from pyxc.lower.codegen.templates.addressing import offset_of
from pyxc.lower.fusion.access import Access, Runs


class Matrix(NamedTuple):
    buffer: Buffer
    start: Index
    rows: Runs
    columns: Runs

    def row(self, b: Builder, number: Index) -> Index:
        return self.start + offset_of(b, self.rows, number)

    def column(self, b: Builder, number: Index) -> Index:
        """The distance from the start of any row."""
        return offset_of(b, self.columns, number)

    def read(self, b: Builder, row: Index, first: Index, lanes: int) -> Register:
        """Neighbours in a row. If they are all one element, it has one lane."""
        start = self.row(b, row)
        if not any(run.stride for run in self.columns):
            return b.load(self.buffer, start)
        if len(self.columns) == 1 and self.columns[0].stride == 1:
            return b.load(self.buffer, start + first, lanes)
        return b.gather(self.buffer, [start + self.column(b, first + at) for at in range(lanes)])


def operand_of(value: Value, buffers: Mapping[Value, Buffer]) -> tuple[Buffer, Access]:
    """Where an operand of a kernel's main op lies. It may be stored in half precision."""
    shaped = value.made_by(prims.reshape)
    flat = shaped.operands[0] if shaped else None
    if flat is not None and (widened := flat.made_by(prims.convert)):
        flat = widened.operands[0]
    view = None if flat is None else flat.made_by(prims.view)
    if view is None or view.operands[1:] or view.operands[0] not in buffers:
        raise IRError("in a kernel, a product's operands must be reshaped views of its inputs")
    return buffers[view.operands[0]], Access.of(view)


class Views:
    def __init__(self, b: Builder, kernel: Node) -> None:
        self._b = b
        self.node: Node = kernel["body"].nodes[-1]
        self._buffers = dict(zip(kernel["body"].inputs, b.operands(kernel), strict=True))

    def of(self, value: Value, shape: Sequence[Dim]) -> tuple[Buffer, Index, list[Runs]]:
        """Its buffer, its offset, and its strides along each axis of `shape`."""
        buffer, access = operand_of(value, self._buffers)
        return buffer, self._b.size(access.offset), access.split(shape)

    def matrix(self, value: Value, number: Index) -> Matrix:
        """One of the matrices that the last two axes form."""
        shape = [product(value.shape[:-2]), *value.shape[-2:]]
        buffer, offset, (outer, rows, columns) = self.of(value, shape)
        return Matrix(buffer, offset + offset_of(self._b, outer, number), rows, columns)
