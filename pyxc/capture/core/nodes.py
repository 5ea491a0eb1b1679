"""What the recorder builds: one small node per call, pointing only at its operands."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from pyxc.capture.core import structures
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.graph import Attributes, ForeignOp, Graph
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.ir.types import TensorType
from pyxc.runtime.buffers import Buffer
from pyxc.support.weak import WeakValues


@dataclass(eq=False)
class Call:
    """An op with its attributes and result types, but no operands or scalar values.

    `attributes` refers to operands and scalars by `OperandRef`, each counted from 0. Calls are
    interned, so that equal ones share cached results.
    """

    op: ForeignOp
    attributes: Attributes
    result_types: tuple[TensorType, ...]
    scalar_dtypes: tuple[DType, ...] = ()
    # The scalars that differ at every call, such as an RNG offset.
    always_inputs: frozenset[int] = frozenset()
    # Set if the call runs a whole captured graph, which takes the scalars as its last inputs. The
    # attributes then give the values of the graph's symbols.
    body: Graph | None = None
    # The function that replays this call, built at its first replay.
    replay: Callable[..., Any] | None = None

    @property
    def scalar_facts(self) -> tuple[tuple[DType, ...], frozenset[int]]:
        return self.scalar_dtypes, self.always_inputs

    @functools.cached_property
    def structure(self) -> structures.Structure:
        structure, self.sizes = structures.split(self)
        return structure

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        self.structure, sizes = structures.split(self)
        return sizes


_calls = WeakValues[Hashable, Call]()


def intern(call: Call) -> Call:
    attributes = tuple((name, exact_key(each)) for name, each in call.attributes.items())
    key = (call.op, attributes, call.result_types, call.scalar_dtypes, call.always_inputs)
    return _calls.setdefault(key, call)


next_serial = itertools.count().__next__


class Node:
    """A value that is either pending or computed.

    A pending node has a `call`: a `Call`, or the index of a result of its only operand. A computed
    one has a `buffer` instead, and no operands, so that its history can be freed.
    """

    __slots__ = (
        "__weakref__",
        "buffer",
        "call",
        "is_shared",
        "line",
        "operands",
        "scalars",
        "serial",
        "strides",
        "type",
        "weight",
    )

    def __init__(
        self,
        call: Any,
        operands: Sequence["Node"],
        scalars: tuple[Number, ...],
        type_: TensorType,
    ) -> None:
        self.call = call
        self.operands = operands
        self.scalars = scalars
        self.type = type_
        self.buffer: Buffer | None = None
        self.serial = next_serial()
        # The strides that PyTorch sees, once a storage holds the value.
        self.strides: tuple[int, ...] | None = None
        # Whether it may be held by more than one storage.
        self.is_shared = False
        # The last storage of an `nn.Parameter` to hold the value.
        self.weight: Callable[[], Any] | None = None
        # The user's line, which is slow to find. Only a call that checks its data has one, unless
        # `origins` keeps them all.
        self.line: str

    @classmethod
    def holding(cls, buffer: Buffer) -> "Node":
        node = cls(None, (), (), TensorType(DType.of(buffer), buffer.shape))
        node.buffer = buffer
        buffer.count()
        return node

    def twin(self, buffer: Buffer | None = None) -> "Node":
        """A computed copy of this node, holding `buffer` if given and else the same buffer."""
        node = Node(None, (), (), self.type)
        node.buffer, node.strides = buffer or self.buffer, self.strides
        if buffer is None:
            node.serial, node.weight = self.serial, self.weight
        return node

    def settle(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.call = None
        self.operands = self.scalars = ()
