"""Replaces virtual functions of one C++ object, under the Itanium ABI that Linux uses."""

import ctypes
from collections.abc import Mapping

_WORD = ctypes.sizeof(ctypes.c_void_p)
# A vtable has two words before its first function. 64 is an upper bound on its functions.
_BEFORE, _AFTER = 2, 64


def override(instance: int, functions: Mapping[int, int]) -> None:
    """Gives the object at that address its own table, with these functions in these slots."""
    pointer = ctypes.c_size_t.from_address(instance)
    kind = ctypes.c_size_t * (_BEFORE + _AFTER)
    table = kind.from_buffer_copy(kind.from_address(pointer.value - _BEFORE * _WORD))
    for slot, function in functions.items():
        table[_BEFORE + slot] = function
    keep_for_ever(table)
    pointer.value = ctypes.addressof(table) + _BEFORE * _WORD


def keep_for_ever(memory: object) -> None:
    """PyTorch may use the object after the interpreter has cleared its modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
