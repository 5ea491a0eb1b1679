"""Primitives that say which values may share memory. Each has the value of its first operand."""

from pyxc.ir.primitive import primitive, require
from pyxc.ir.types import TensorType


@primitive(lambda new, old: new)
def donate(new: TensorType, old: TensorType) -> TensorType:
    """`new`, as an output for which the caller may pass the buffer of the input `old`."""
    require(new == old, "operands must have one shape and dtype")
    return new


@primitive(lambda x, may_alias=False: x)
def copy(x: TensorType, *, may_alias: bool = False) -> TensorType:
    """The operand in a new buffer. With `may_alias`, the caller may have donated the old one."""
    return x


@primitive(lambda x, *earlier: x)
def after(x: TensorType, *earlier: TensorType) -> TensorType:
    """The first operand, for a kernel that must not start until the others have been computed."""
    return x
