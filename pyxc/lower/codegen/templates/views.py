"""The operands of a `strided` kernel, which it reads where they lie."""

from collections.abc import Sequence
from typing import NamedTuple

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.graph import Node, Value
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer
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


class Views:
    def __init__(self, b: Builder, kernel: Node) -> None:
        self._b = b
        self.node: Node = kernel["body"].nodes[-1]
        self._buffers = dict(zip(kernel["body"].inputs, b.operands(kernel), strict=True))

    def of(self, value: Value, shape: Sequence[Dim]) -> tuple[Buffer, Index, list[Runs]]:
        """Its buffer, its offset, and its strides along each axis of `shape`."""
        shaped = value.made_by(prims.reshape)
        view = shaped.operands[0].made_by(prims.view) if shaped else None
        if view is None or view.operands[1:] or view.operands[0] not in self._buffers:
            raise IRError("in a strided kernel, each operand must be a reshaped view of an input")
        offset = self._b.size(view["offset"])
        return self._buffers[view.operands[0]], offset, Access.of(view).split(shape)

    def matrix(self, value: Value, number: Index) -> Matrix:
        """One of the matrices that the last two axes form."""
        shape = [product(value.shape[:-2]), *value.shape[-2:]]
        buffer, offset, (outer, rows, columns) = self.of(value, shape)
        return Matrix(buffer, offset + offset_of(self._b, outer, number), rows, columns)
