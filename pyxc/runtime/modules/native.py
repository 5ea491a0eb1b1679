"""The command that runs an entry point with IREE's own `iree-run-module`."""

import math
from collections.abc import Mapping
from pathlib import Path

from pyxc.runtime.modules import arrays, sizes
from pyxc.runtime.modules.manifest import Build, Entry, Manifest, Slot
from pyxc.runtime.targets import EXPORTED

_ELEMENTS = {"bool": "i1", "uint8": "ui8", "bfloat16": "bf16"}


def command(
    folder: Path,
    manifest: Manifest,
    build: Build,
    name: str,
    found: Mapping[str, int] | None = None,
) -> list[str]:
    """A command line with zeros as inputs. Sizes come from `found`, or are the least allowed."""
    entry = manifest["entries"][name]
    found = _least_sizes(entry) if found is None else found
    buffers = [
        math.prod(sizes.resolve(slot["shape"], found)) * arrays.dtype_named(slot["dtype"]).itemsize
        for slot in entry["outputs"]
    ]
    if (workspace := build["workspaces"][name]) is not None:
        buffers.append(workspace)
    return [
        "iree-run-module",
        f"--device={EXPORTED[build['target']].driver}",
        f"--module={folder / build['file']}",
        f"--parameters=weights={folder / manifest['weights']}",
        f"--function={name}",
        *(f"--input={_type_text(slot, found)}=0" for slot in entry["inputs"]),
        *(f"--input=&{max(size, 16)}xi8=0" for size in buffers),
    ]


def _least_sizes(entry: Entry) -> dict[str, int]:
    for extra in range(1024):
        found = {
            name: min(bounds["min"] + extra, bounds["max"] or bounds["min"] + extra)
            for name, bounds in entry["sizes"].items()
        }
        if all(sizes.holds(condition, found) for condition in entry["conditions"]):
            break
    return found


def _type_text(slot: Slot, found: Mapping[str, int]) -> str:
    shape, dtype = sizes.resolve(slot["shape"], found), arrays.dtype_named(slot["dtype"])
    if dtype.kind == "c":
        return "x".join([*map(str, shape), "2", f"f{dtype.itemsize * 4}"])
    return "x".join(
        [*map(str, shape), _ELEMENTS.get(dtype.name, f"{dtype.kind}{dtype.itemsize * 8}")]
    )
