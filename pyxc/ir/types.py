"""Tensor types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pyxc.errors import IRError, Unsupported
from pyxc.ir.dims import Dim, product, resolve
from pyxc.ir.dtypes import DType

Shape = tuple[Dim, ...]
Axes = tuple[int, ...]


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> "TensorType":
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> "TensorType":
        return TensorType(dtype, self.shape)

    def resolved_shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(resolve(dim, sizes) for dim in self.shape)


# Stands, by identity, for a type that text left out. The verifier accepts no such shape.
UNKNOWN = TensorType(DType.i1, (-1,))


def static(dim: Dim) -> int:
    """The dimension as an integer, for code that cannot work with symbols."""
    if not isinstance(dim, int):
        raise Unsupported(f"the dimension {dim} must be a fixed size here")
    return dim


def bind_symbols(types: Sequence[TensorType], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """Reads each symbol's value off actual shapes, and checks that all the shapes fit."""
    if len(types) != len(shapes):
        raise IRError(f"expected {len(types)} inputs, got {len(shapes)}")
    sizes: dict[str, int] = {}
    for position, (type_, shape) in enumerate(zip(types, shapes, strict=True)):
        if type_.rank != len(shape):
            raise IRError(f"input {position} must be {type_}, got shape {list(shape)}")
        for dim, size in zip(type_.shape, shape, strict=True):
            if not isinstance(dim, int) and dim.name:
                if size < 1:
                    raise IRError(f"input {position} makes {dim} zero; it must be at least 1")
                sizes.setdefault(dim.name, size)
    for position, (type_, shape) in enumerate(zip(types, shapes, strict=True)):
        if type_.resolved_shape(sizes) != shape:
            where = f" with {sizes}" if sizes else ""
            raise IRError(f"input {position} must be {type_}{where}, got shape {list(shape)}")
    return sizes
