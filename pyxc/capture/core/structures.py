"""A call's structure: all of it but its sizes. Traces of one structure can share a program.

A size is a dimension of a result, or an integer argument that PyTorch may make symbolic. Whether
it is 0, 1 or -1 stays in the structure, since those change what an op does, and so does its sign.
"""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pyxc.ir.graph import Attributes, ForeignOp, Graph
from pyxc.ir.text import to_text
from pyxc.ir.types import TensorType
from pyxc.lower.aten import schemas
from pyxc.support.weak import WeakKeys, WeakValues

if TYPE_CHECKING:
    from pyxc.capture.core.nodes import Call

# These stand in a structure for a size above 1, and for one below -1.
_POSITIVE, _NEGATIVE = "?", "-?"
_STRIDES = ("layout", "strides")
# PyTorch's schemas let these be symbolic, but they choose what an op computes.
_SETTINGS = frozenset(
    "kernel_size stride dilation output_padding groups ignore_index padding_idx".split()
)


@dataclass(eq=False)
class Structure:
    """`text` identifies it across processes. Structures are interned."""

    call: "Call"
    text: str

    def sized(self, sizes: Sequence[Any]) -> "Call":
        """The opposite of `split`. The sizes may be symbolic."""
        given = iter(sizes).__next__
        return _map_sizes(self.call, lambda n: given() if n in (_POSITIVE, _NEGATIVE) else n)


_structures = WeakValues[str, Structure]()
_digests = WeakKeys[Graph, str]()


def split(call: "Call") -> tuple[Structure, tuple[int, ...]]:
    """The call's structure, and the sizes that it leaves out."""
    sizes: list[int] = []

    def left_out(value: Any) -> Any:
        if type(value) is not int or abs(value) < 2:
            return value
        sizes.append(value)
        return _POSITIVE if value > 0 else _NEGATIVE

    bare = _map_sizes(call, left_out)
    # Views that order their axes differently need different programs.
    orders = [_order(each) for each in map(call.attributes.get, _STRIDES) if type(each) is tuple]
    parts = bare.attributes, bare.result_types, call.scalar_dtypes, sorted(call.always_inputs)
    text = f"{call.op.name}{parts}{orders}{_digest(call.body) if call.body else ''}"
    return _structures.get(text) or _structures.setdefault(text, Structure(bare, text)), (*sizes,)


@functools.lru_cache(maxsize=1024)
def of_input(type_: TensorType) -> TensorType:
    shape: Any = (_POSITIVE if size not in (0, 1) else size for size in type_.shape)
    return type_.with_shape(shape)


def _map_sizes(call: "Call", change: Callable[[Any], Any]) -> "Call":
    if call.body and not call.attributes:
        # A body without symbols has its sizes built in.
        return type(call)(call.op, {}, call.result_types, *call.scalar_facts, body=call.body)
    names = call.attributes if call.body else _size_attributes(call.op)
    attributes: Attributes = {
        name: each if name not in names else _mapped(each, change)
        for name, each in call.attributes.items()
    }
    types = tuple([each.with_shape(map(change, each.shape)) for each in call.result_types])
    return type(call)(call.op, attributes, types, *call.scalar_facts, body=call.body)


def _mapped(attribute: Any, change: Callable[[Any], Any]) -> Any:
    return tuple(map(change, attribute)) if type(attribute) is tuple else change(attribute)


@functools.cache
def _size_attributes(op: ForeignOp) -> frozenset[str]:
    overload = schemas.overload_named(op.name)
    return frozenset(_STRIDES) if overload is None else size_arguments(overload)


def size_arguments(op: schemas.Overload) -> frozenset[str]:
    name = schemas.qualified_name(op)
    if name == "aten::arange":
        return frozenset({"start", "end"})
    names = {each.name for each in schemas.arguments(op) if each.may_be_symbolic}
    return frozenset(names - _SETTINGS - ({"padding"} if "convolution" in name else set()))


def _order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=strides.__getitem__)


def _digest(body: Graph) -> str:
    known = _digests.get(body)
    return known or _digests.setdefault(body, hashlib.sha256(to_text(body).encode()).hexdigest())
