"""Writes a bundle's files into a folder that may hold an app's own."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from pyxc.errors import BundleError

# A file's text, or its bytes in pieces.
Content: TypeAlias = str | Iterable[bytes | memoryview]

# It lists the files that a later bundle may replace.
_LISTING = ".pyxc-bundle"


def write(folder: Path, files: Mapping[str, Content]) -> list[Path]:
    """Files are renamed into place once all are written, so a running app keeps its weights."""
    listing = folder / _LISTING
    ours = listing.read_text(encoding="utf-8").split() if listing.is_file() else []
    for name in files:
        if (folder / name).exists() and name not in ours:
            raise BundleError(f"{folder / name} is not a bundle's file, so it is left as it is")
    folder.mkdir(parents=True, exist_ok=True)
    contents = {_LISTING: "".join(f"{name}\n" for name in sorted({*ours, *files})), **files}
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        for name, content in contents.items():
            with Path(draft, name).open("wb") as file:
                file.writelines([content.encode()] if isinstance(content, str) else content)
        for name in contents:
            Path(draft, name).replace(folder / name)
    return [folder / name for name in files]
