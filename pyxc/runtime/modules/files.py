"""Reading a module's files. IREE may load a damaged one, so each is checked first."""

import contextlib
import hashlib
import mmap
from pathlib import Path
from typing import Any

from pyxc.errors import ModuleError
from pyxc.runtime.bindings import rt
from pyxc.runtime.modules.manifest import Manifest

_lent: set[mmap.mmap] = set()


def mapped(folder: Path, manifest: Manifest, name: str) -> mmap.mmap:
    path, facts = folder / name, manifest["files"][name]
    if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
        raise ModuleError(f"{path} is a link to a place outside its module")
    if not path.is_file():
        raise ModuleError(f"{path} is missing")
    if (size := path.stat().st_size) != facts["bytes"]:
        raise ModuleError(f"{path} is damaged: it has {size} bytes, not {facts['bytes']}")
    try:
        with path.open("rb") as file:
            # Hashed in small chunks, so that the file does not stay in this process's memory.
            if hashlib.file_digest(file, "sha256").hexdigest() != facts["sha256"]:
                raise ModuleError(f"{path} is damaged: it does not match its checksum")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ModuleError(f"{path} cannot be read: {error.strerror}") from None


def handle_of(memory: mmap.mmap) -> Any:
    """Lends the mapping to IREE. It is closed at a later call, once IREE has let go of it.

    One of IREE's workers may be the last to let go. It does so without the GIL, which would abort
    the process if the mapping were freed then.
    """
    for each in list(_lent):
        with contextlib.suppress(BufferError):
            each.close()
            _lent.discard(each)
    handle = rt.FileHandle.wrap_memory(memory)
    _lent.add(memory)
    return handle


def contents(folder: Path, manifest: Manifest, name: str) -> bytes:
    with mapped(folder, manifest, name) as memory:
        return memory[:]


def stored_tensors(folder: Path, manifest: Manifest) -> dict[str, memoryview]:
    """The bytes of each tensor in the archive, mapped."""
    memory, index = memoryview(mapped(folder, manifest, manifest["weights"])), rt.ParameterIndex()
    index.load_from_file_handle(rt.FileHandle.wrap_memory(memory), "irpa")
    return {name: memory[x.file_storage[1] :][: x.length] for name, x in index.items()}
