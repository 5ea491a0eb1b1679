"""The meaning of the ops in which a subgroup's threads exchange registers, for the interpreter.

The layouts of the fragments are those of PTX's manual.
"""

from collections.abc import Sequence

import numpy as np

from pyxc.ir.dtypes import Array
from pyxc.lower.codegen.loops.ir import Op

EXCHANGES = ("shuffle", "load_fragments", "mma")
WARP_SIZE = 32
_TF32_BITS = -1 << 13


def exchange(op: Op, offers: Sequence[Sequence[Array]]) -> list[Array]:
    """Each thread's result, from each thread's operands. For a load, that is the row it read."""
    if op.name == "shuffle":
        return [offers[number ^ op.attribute][0] for number in range(len(offers))]
    results: list[Array] = []
    for first in range(0, len(offers), WARP_SIZE):
        operands = map(np.stack, zip(*offers[first : first + WARP_SIZE], strict=True))
        if op.name == "mma":
            results.extend(_multiply(*operands))
        else:
            blocks = next(operands).reshape(-1, 8, 8)
            results.extend(_dealt(blocks.mT if op.attribute else blocks))
    return results


def _dealt(blocks: Array) -> Array:
    """Each thread holds two neighbouring elements of every 8 x 8 block."""
    return blocks.reshape(-1, WARP_SIZE, 2).swapaxes(0, 1).reshape(WARP_SIZE, -1)


def _blocks(dealt: Array, neighbours: int) -> Array:
    by_block = dealt.reshape(WARP_SIZE, -1, neighbours).swapaxes(0, 1)
    return by_block.reshape(-1, 8, 4 * neighbours).astype(np.float32)


def _multiply(x: Array, y: Array, totals: Array) -> Array:
    """The blocks of `x` go down its columns first, and those of `y` are transposed."""
    neighbours = 4 // x.itemsize
    if x.dtype == np.float32:
        x, y = ((each.view(np.int32) & _TF32_BITS).view(np.float32) for each in (x, y))
    left, right = _blocks(x, neighbours).reshape(2, 2, 8, -1), _blocks(y, neighbours)
    return _dealt(_blocks(totals, 2) + np.einsum("kmrd,kcd->mrc", left, right))
