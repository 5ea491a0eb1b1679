"""Which of a graph's values each stage of a node binds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyxc.ir.graph import Node, Value
from pyxc.ir.types import TensorType
from pyxc.lower.codegen.loops.ir import Buffer, Function, Space


class Launch(NamedTuple):
    """`operands` are its inputs and what it updates in place. Scratch buffers get new values."""

    function: Function
    operands: list[Value]
    outputs: list[Value]
    scratch: list[Value]
    node: Node

    @property
    def updated(self) -> list[int]:
        """The positions among `operands` of those that it writes."""
        buffers = enumerate(self.function.buffers(Space.INPUT, Space.INOUT))
        return [at for at, each in buffers if each.space is Space.INOUT]


def launches_of(node: Node, stages: Sequence[Function]) -> Iterator[Launch]:
    kept: dict[Buffer, Value] = {}
    for function in stages:
        operands = [
            kept[each.origin] if each.origin else node.operands[each.position or 0]
            for each in function.buffers(Space.INPUT, Space.INOUT)
        ]
        outputs = [node.results[each.position or 0] for each in function.buffers(Space.OUTPUT)]
        scratch = {
            x: Value(TensorType(x.dtype, (x.size,))) for x in function.buffers(Space.SCRATCH)
        }
        kept |= scratch
        yield Launch(function, operands, outputs, list(scratch.values()), node)
