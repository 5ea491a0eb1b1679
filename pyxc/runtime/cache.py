"""The disk cache of compiled programs. It is disposable: any entry can be built again."""

import contextlib
import hashlib
import os
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyxc.settings import config
from pyxc.support import interrupts

_DIGEST_SIZE = hashlib.sha256().digest_size
# Nothing else in the cache's folder is pyxc's to delete.
_PATTERNS = (
    "programs/*.program*",
    "graphs/*.graph*",
    "kernels/*.kernel*",
    "tunings/*.tuning*",
    "failures/*.mlir",
)

_warned: set[str] = set()


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def load(key: str, kind: str = "program") -> bytes | None:
    """The stored program, unless it is missing or damaged. IREE may load a truncated one."""
    try:
        entry = _path(key, kind).read_bytes()
    except OSError as error:
        interrupts.pass_on(error)
        return None
    with interrupts.suppress(OSError):
        os.utime(_path(key, kind))
    digest, program = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    return program if hashlib.sha256(program).digest() == digest else None


def store(key: str, program: bytes, kind: str = "program", warns: bool = True) -> None:
    path = _path(key, kind)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        shrink_to(config.cache_megabytes * 2**20 - len(program) - _DIGEST_SIZE)
        draft.write_bytes(hashlib.sha256(program).digest() + program)
        # Renaming is atomic, so another process sees the whole entry or none.
        draft.replace(path)
    except OSError as error:
        interrupts.pass_on(error)
        with interrupts.suppress(OSError):
            draft.unlink()
        if warns:
            warn_once(f"pyxc cannot write to its cache in {config.cache_dir}: {error.strerror}")


@interrupts.contextmanager
def claim(key: str) -> Iterator[None]:
    """Locks an entry against other processes, since all ranks of a job compile the same graph."""
    from filelock import FileLock

    path = _path(key).with_suffix(".lock")
    with contextlib.ExitStack() as held:
        # If locking fails, the worst outcome is that two processes do the same work.
        with interrupts.suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path, timeout=config.compile_timeout))
        try:
            yield
        finally:
            with interrupts.suppress(OSError):
                path.unlink()


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, stacklevel=1)


def entries() -> list[Entry]:
    """The cache's entries, least recently used first."""
    found = []
    for path in (path for pattern in _PATTERNS for path in config.cache_dir.glob(pattern)):
        # Another process may have just removed it.
        with contextlib.suppress(FileNotFoundError):
            facts = path.stat()
            found.append(Entry(facts.st_mtime, facts.st_size, path))
    return sorted(found)


def shrink_to(size: float) -> None:
    present = entries()
    total = sum(entry.size for entry in present)
    for entry in present:
        if total < size:
            break
        entry.path.unlink(missing_ok=True)
        total -= entry.size


def _path(key: str, kind: str = "program") -> Path:
    return config.cache_dir / f"{kind}s" / f"{key}.{kind}"
