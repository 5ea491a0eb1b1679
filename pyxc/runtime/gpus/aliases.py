"""Giving a shared library a second name, under which `dlopen` then finds it. Linux only."""

import ctypes
import functools
import os
import struct
import tempfile
from pathlib import Path

_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_NEEDED, _HASH, _STRINGS, _SYMBOLS, _STRINGS_SIZE, _SYMBOL_SIZE, _SONAME = 1, 4, 5, 6, 10, 11, 14
# It holds no code, so it loads even from a folder whose files may not be executed.
_READ_WRITE, _SHARED_OBJECT = 6, 3
# The 64-bit formats of ELF's header, of a segment's header, and of a dynamic entry.
_HEADER, _SEGMENT, _ENTRY = map(struct.Struct, ("=16sHH IQQQ IHHHHHH", "=IIQQQQQQ", "=qQ"))


@functools.cache
def load_as(alias: str, name: str) -> ctypes.CDLL:
    """Loads an empty library called `alias` that needs `name`, and so has all of its symbols."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, alias)
        path.write_bytes(_empty_library(alias, name))
        return ctypes.CDLL(str(path))


def _empty_library(soname: str, needed: str) -> bytes:
    with open("/proc/self/exe", "rb") as interpreter:
        identity, _, machine, *_ = _HEADER.unpack(interpreter.read(_HEADER.size))
    # A hash table with one empty bucket, the null symbol, and the names.
    table, symbol = struct.pack("=4I", 1, 1, 0, 0), bytes(24)
    strings = f"\0{soname}\0{needed}\0".encode()
    dynamic_at, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 8 * _ENTRY.size
    table_at = dynamic_at + dynamic_size
    strings_at = table_at + len(table + symbol)
    entries = {
        _SONAME: 1,
        _NEEDED: len(soname) + 2,
        _HASH: table_at,
        _SYMBOLS: table_at + len(table),
        _SYMBOL_SIZE: len(symbol),
        _STRINGS: strings_at,
        _STRINGS_SIZE: len(strings),
        0: 0,
    }

    def segment(kind: int, start: int, size: int, alignment: int) -> bytes:
        return _SEGMENT.pack(kind, _READ_WRITE, start, start, start, size, size, alignment)

    sizes = _HEADER.size, _SEGMENT.size, 3, 0, 0, 0
    parts = [
        _HEADER.pack(identity, _SHARED_OBJECT, machine, 1, 0, _HEADER.size, 0, 0, *sizes),
        segment(_LOAD, 0, strings_at + len(strings), os.sysconf("SC_PAGESIZE")),
        segment(_DYNAMIC, dynamic_at, dynamic_size, 8),
        # Without it, the library would ask for an executable stack.
        segment(_STACK, 0, 0, 16),
        *(_ENTRY.pack(*entry) for entry in entries.items()),
    ]
    return b"".join([*parts, table, symbol, strings])
