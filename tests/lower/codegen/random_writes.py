"""Random graphs in which few tensors are updated and read many times, as IREE does in place."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType, Kind
from pyxc.ir.types import TensorType
from tests.ir import random_graphs as graphs


class Tables(graphs.Strand):
    """Nearly all its tensors have one type, so that any may take another's place."""

    largest_symbol = 6

    def dtype(self, kind=Kind.ANY):
        return DType.i64

    def shape(self, least_rank=0):
        return (graphs.N + 1 if self.sizes else 5, 4)

    def table(self):
        return self.of_type(TensorType(DType.i64, self.shape()))

    def place(self, x):
        return ops.scalar(self.rng.choice([0, 1, x.shape[0] - 1]), DType.i64)

    def row(self):
        x = self.table()
        return prims.read_box(x, self.place(x), ops.scalar(0, DType.i64), shape=(1, 4)) * 3 + 1


def write(s):
    update, x = s.row(), s.table()
    return prims.write_box(x, update, s.place(x), ops.scalar(0, DType.i64))


def write_later(s):
    """The update is ready before the old contents are read."""
    update, x = s.row(), write(s)
    read = prims.cumsum(x, axis=0)
    return [read, prims.write_box(x, update, s.place(x), ops.scalar(0, DType.i64))]


def running_sums(s):
    return prims.cumsum(s.table(), axis=0)


def add_rows(s):
    x, rows = s.table(), ops.flatten(s.row()) & 1
    return prims.scatter(x, rows, ops.broadcast_to(s.row(), (4, 4)), accumulate=True)


def shift(s):
    x = s.table()
    return prims.concatenate(s.row(), ops.narrow(x, 0, 0, x.shape[0] - 1), axis=0)


def spread(s):
    part, fill = ops.narrow(s.table(), 1, 0, 2), ops.scalar(0, DType.i64)
    return prims.pad(part, fill, low=(0, 1), high=(0, 0), between=(0, 1))


def write_columns(s):
    x, update = s.table(), ops.narrow(s.table(), 1, 1, 2) * 2
    return prims.write_box(x, update, ops.scalar(0, DType.i64), ops.scalar(1, DType.i64))


def write_flat(s):
    x = s.table()
    return ops.reshape(prims.write_box(ops.flatten(x), ops.flatten(s.row()), s.place(x)), x.shape)


def sort(s):
    return prims.sort.apply(s.table(), s.table(), axis=1, descending=False)


def add(s):
    return s.table() + s.table()


MOVES = [write, write, write_later, write_columns, write_flat, add_rows]
MOVES += [running_sums, shift, spread, sort, add, add]


def random_case(seed, symbolic):
    return graphs.random_case(seed, 9, symbolic=symbolic, moves=MOVES, kind=Tables)
