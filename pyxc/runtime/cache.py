"""The disk cache of compiled programs. It is disposable: any entry can be built again."""

import hashlib
import tempfile
import warnings
from pathlib import Path

from pyxc.settings import config

_DIGEST_SIZE = hashlib.sha256().digest_size


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def load(key: str) -> bytes | None:
    """The stored program, unless it is missing or damaged. IREE may load a truncated one."""
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
    digest, program = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    return program if hashlib.sha256(program).digest() == digest else None


def store(key: str, program: bytes) -> None:
    path = _path(key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renaming is atomic, so another process sees the whole entry or none.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, key)
            draft.write_bytes(hashlib.sha256(program).digest() + program)
            draft.replace(path)
    except OSError as error:
        message = f"pyxc cannot write to its cache in {config.cache_dir}: {error.strerror}"
        warnings.warn(message, stacklevel=1)


def _path(key: str) -> Path:
    return config.cache_dir / "programs" / key
