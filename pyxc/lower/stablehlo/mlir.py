"""MLIR's types and attributes for ours."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from iree.compiler import ir as _bindings

from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.types import TensorType

# The bindings' type stubs are incomplete.
ir: Any = _bindings
Handle: TypeAlias = Any


def element_name(dtype: DType) -> str:
    if dtype.is_complex:
        return f"complex<{dtype.part}>"
    return "ui8" if dtype is DType.u8 else dtype.name


def type_text(type_: TensorType) -> str:
    dims = "".join(f"{dim if isinstance(dim, int) else '?'}x" for dim in type_.shape)
    return f"tensor<{dims}{element_name(type_.dtype)}>"


def tensor_type(type_: TensorType) -> Handle:
    return ir.Type.parse(type_text(type_))


def attribute(text: str) -> Handle:
    return ir.Attribute.parse(text)


def integer(value: int) -> Handle:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


def integers(values: Iterable[Dim]) -> Handle:
    """An `array<i64>`, with MLIR's marker for each value that is not fixed."""
    dynamic = ir.ShapedType.get_dynamic_size()
    return ir.DenseI64ArrayAttr.get([v if isinstance(v, int) else dynamic for v in values])


def elements(array: Array) -> Handle:
    """A literal that keeps every bit."""
    type_ = TensorType(DType.of(array), array.shape)
    if not array.size:
        data = ""
    elif type_.dtype is DType.i1:
        data = str(array.tolist()).lower()
    else:
        data = f'"0x{array.tobytes().hex()}"'
    return attribute(f"dense<{data}> : {type_text(type_)}")
