"""The data structures of the loop IR. `verifier` has the operands and results of each op.

A function runs once for each task and each of its threads. Tasks may run in any order, or at the
same time. The threads of one task share local memory, and synchronize at a `barrier`. All of them
must reach each barrier, and each op that exchanges registers within a subgroup.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType


class Space(enum.Enum):
    """Where a buffer lies, and what the kernel may do with it."""

    INPUT = "input"
    # An operand that is updated in place, and becomes the result.
    INOUT = "inout"
    OUTPUT = "output"
    # Global memory that lives for one dispatch, or until the node's later stages have read it.
    SCRATCH = "scratch"
    # Local memory of one task, and of one thread.
    SHARED = "shared"
    PRIVATE = "private"


class IndexVar:
    """An integer for addressing and counting. It is known to be a multiple of `factor`."""

    factor = 1


@dataclass(eq=False)
class Register:
    """A vector. With one lane it is a scalar."""

    dtype: DType
    lanes: int = 1


@dataclass(eq=False)
class Buffer:
    """Flat memory. `position` is that of the graph node's operand or result, if it is one.

    An input may instead have an `origin`, the scratch buffer of an earlier stage.
    """

    dtype: DType
    size: Dim
    space: Space
    position: int | None = None
    origin: "Buffer | None" = None


Var: TypeAlias = IndexVar | Register | Buffer
# An `int` is a literal index.
Operand: TypeAlias = Var | int


def factor_of(index: Operand) -> int:
    """What the index is known to be a multiple of. An aligned access can be one instruction."""
    return index.factor if isinstance(index, IndexVar) else index if isinstance(index, int) else 1


@dataclass(eq=False)
class Block:
    arguments: list[Var] = field(default_factory=list)
    ops: list["Op"] = field(default_factory=list)
    results: list[Register] = field(default_factory=list)


class Op(NamedTuple):
    """An elementwise op has the name and the meaning of the graph's primitive."""

    name: str
    operands: tuple[Operand, ...] = ()
    results: tuple[Var, ...] = ()
    attribute: Any = None
    body: Block | None = None


@dataclass(eq=False)
class Function:
    name: str
    ops: list[Op]
    tasks: Dim
    threads: int = 1
    # What its indices may count up to. These decide whether 32 bits are enough.
    sizes: frozenset[Dim] = frozenset()
    # `tasks` as an index. A GPU's grid may have more workgroups than that, which must do nothing.
    task_count: Operand | None = None

    def walk(self) -> Iterator[Op]:
        """Every op, those in loops and branches included."""
        pending = [self.ops]
        while pending:
            for op in pending.pop():
                yield op
                if op.body:
                    pending.append(op.body.ops)

    def buffers(self, *spaces: Space) -> list[Buffer]:
        declared = (each for op in self.ops for each in op.results if isinstance(each, Buffer))
        return [each for each in declared if each.space in spaces]

    @property
    def arguments(self) -> list[Op]:
        """The indices that the host passes. Each op's attribute is the dimension to pass."""
        return [op for op in self.ops if op.name == "argument"]
