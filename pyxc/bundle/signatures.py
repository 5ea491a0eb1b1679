"""What an entry point takes and gives, and what a call must check before it runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyxc.bundle.size_tables import Row, SizeTable, axis_symbol
from pyxc.ir.dims import Dim, symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType
from pyxc.lower.bufferization.assignment import ALIGNMENT, aligned_bytes_of, bytes_of
from pyxc.runtime.modules import sizes
from pyxc.runtime.modules.manifest import Entry, Slot, Type
from pyxc.runtime.modules.signatures import bounds_text, slots, type_text
from pyxc.runtime.modules.sizes import Expression

_DTYPES = {each.numpy_name: each for each in DType}


class Tensor(NamedTuple):
    """An argument or a result. `shape`, `bytes` and `offset` are rows of the size table.

    It lies in the workspace during a call. So does the `new_offset` of an argument that is written.
    """

    name: str
    dtype: str
    element_size: int
    shape: list[int]
    bytes: int
    offset: int
    new_offset: int | None = None


class Requirement(NamedTuple):
    holds: int
    message: str


class Signature(NamedTuple):
    """`names`, `offsets` and `end` tell a program what it has, and what it must leave alone."""

    entry: Entry
    sizes: list[Row]
    requirements: list[Requirement]
    # The row that says whether a call takes the entry point's specialization.
    is_special: int
    arguments: list[Tensor]
    results: list[Tensor]
    names: Mapping[str, Dim]
    # By a slot's side, kind and name.
    offsets: Mapping[tuple[str, str, str], Dim]
    end: Dim

    @property
    def takes_seed(self) -> bool:
        return bool(slots(self.entry["inputs"], "seed"))


def value_of(type_: Type) -> Value:
    names: Any = {name: symbol(name) for name in sizes.names_in(["", *type_["shape"]])}
    return Value(TensorType(_DTYPES[type_["dtype"]], sizes.resolve(type_["shape"], names)))


def signature_of(entry: Entry) -> Signature:
    arguments = slots(entry["inputs"], "argument")
    given: list[Any] = [
        [axis_symbol(at, axis) for axis in range(len(slot["shape"]))]
        for at, slot in enumerate(arguments)
    ]
    names = sizes.solve(zip((slot["shape"] for slot in arguments), given, strict=True))
    table = SizeTable(names)
    offsets, end = _offsets(entry)

    def tensor(side: str, slot: Slot) -> Tensor:
        value, key = value_of(slot), (slot["kind"], slot["name"])
        shape = list(map(table.expression, slot["shape"]))
        place = table.dim(bytes_of(value)), table.dim(offsets[side, *key])
        written = offsets.get(("outputs", *key)) if side == "inputs" else None
        new_offset = None if written is None else table.dim(written)
        return Tensor(slot["name"], slot["dtype"], value.dtype.bits // 8, shape, *place, new_offset)

    requirements = [
        Requirement(table.expression(condition), message)
        for condition, message in _requirements(entry, arguments, given, names)
    ]
    taken = [tensor("inputs", slot) for slot in arguments]
    results = [tensor("outputs", slot) for slot in slots(entry["outputs"], "result")]
    fixed = [["==", *each] for each in entry.get("specialization", {}).items()]
    is_special = table.expression(["and", *fixed] if fixed else 0)
    return Signature(
        entry, table.rows, requirements, is_special, taken, results, names, offsets, end
    )


def _offsets(entry: Entry) -> tuple[dict[tuple[str, str, str], Dim], Dim]:
    """The workspace starts with the seed, the arguments and the results."""
    offsets: dict[tuple[str, str, str], Dim] = {}
    end: Dim = ALIGNMENT
    for side, of in ("inputs", entry["inputs"]), ("outputs", entry["outputs"]):
        for slot in of:
            if slot["kind"] in ("argument", "result"):
                offsets[side, slot["kind"], slot["name"]] = end
                end += aligned_bytes_of(value_of(slot))
            elif slot["kind"] in ("seed", "size"):
                # Of a `size`, a program reads only the length.
                offsets[side, slot["kind"], slot["name"]] = 0
    return offsets, end


def _requirements(
    entry: Entry, arguments: Sequence[Slot], given: Sequence[Any], names: Mapping[str, Dim]
) -> Iterator[tuple[Expression, str]]:
    """In the order in which `pyxc.load` checks them."""
    for slot, axes in zip(arguments, given, strict=True):
        for declared, actual in zip(slot["shape"], axes, strict=True):
            if not (isinstance(declared, str) and names[declared] == actual):
                yield ["==", declared, actual.name], f"{slot['name']} must be {type_text(slot)}"
    for name, bounds in entry["sizes"].items():
        limits = ["<=", bounds["min"], name], ["<=", name, bounds["max"] or name]
        yield ["and", *limits], f"{name} must be {bounds_text(bounds)}"
    for condition in entry["conditions"]:
        yield condition, f"the export assumed {sizes.text_of(condition)}"
