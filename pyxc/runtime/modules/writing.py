"""Writes a module atomically: a reader always finds a complete one, even after a crash.

A file's name holds its checksum, so new files coexist with the old until the manifest is replaced.
"""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from pyxc.errors import ExportError, ModuleError
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.manifest import File, Manifest

_SCRATCH, _LOCK = ".pyxc-draft", ".pyxc-lock"
# Anything else in the folder, such as a tokenizer, is the user's.
_OURS = re.compile(r"[\w-]+\.[0-9a-f]{12}\.(irpa|vmfb|pxir|mlir)")


class Draft:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, File] = {}

    def add(self, stem: str, suffix: str, content: bytes | Callable[[Path], object]) -> str:
        """Stores the bytes, or what the function writes, and returns the file's name."""
        path = self.folder / _SCRATCH / f"file.{suffix}"
        path.write_bytes(content) if isinstance(content, bytes) else content(path)
        # IREE makes its archives unreadable to other users, whatever the umask says.
        path.chmod(path.parent.stat().st_mode & 0o666)
        with path.open("r+b") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            os.fsync(file.fileno())
        name = f"{stem}.{digest[:12]}.{suffix}"
        self.files[name] = File(bytes=path.stat().st_size, sha256=digest)
        path.replace(self.folder / name)
        return name

    def commit(self, manifest: Manifest) -> None:
        path = self.folder / _SCRATCH / manifests.NAME
        with path.open("w", encoding="utf-8") as file:
            file.write(manifests.to_text(manifest))
            file.flush()
            os.fsync(file.fileno())
        _sync(self.folder)
        path.replace(self.folder / manifests.NAME)
        _sync(self.folder)


def require_replaceable(folder: Path) -> None:
    """Raises unless the folder is absent, empty, a module, or the remains of a killed export."""
    if folder.is_dir():
        names = {path.name for path in folder.iterdir()}
        if not names or (_LOCK in names and all(map(_is_ours, names))):
            return
    if folder.exists() or folder.is_symlink():
        try:
            manifests.read_any_version(folder)
        except ModuleError as error:
            reason = error if folder.is_dir() else f"{folder} is not a folder"
            raise ExportError(f"{reason}, so it is left as it is") from None


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Draft]:
    """Yields a draft of the module. Unless it is committed, the folder is left as it was."""
    from filelock import FileLock

    require_replaceable(folder)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            (folder / _SCRATCH).mkdir(exist_ok=True)
            try:
                yield Draft(folder)
            finally:
                _remove_unlisted(folder)
    except OSError as error:
        raise ExportError(f"{folder} cannot be written: {error.strerror or error}") from None
    finally:
        if is_new and not (folder / manifests.NAME).exists():
            with contextlib.suppress(OSError):
                (folder / _LOCK).unlink(missing_ok=True)
                folder.rmdir()


def _is_ours(name: str) -> bool:
    return name in (_SCRATCH, _LOCK) or bool(_OURS.fullmatch(name))


def _remove_unlisted(folder: Path) -> None:
    shutil.rmtree(folder / _SCRATCH)
    path = folder / manifests.NAME
    # Searching the manifest's text works for a newer format version too.
    listing = path.read_text(encoding="utf-8") if path.exists() else ""
    for each in folder.iterdir():
        if _OURS.fullmatch(each.name) and each.name not in listing:
            each.unlink()


def _sync(folder: Path) -> None:
    # Not every system can open a folder.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
