"""Runs an exported module with IREE's own `iree-run-module`, as a host without Python would."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules import native, signatures


def run_natively(
    tool: Sequence[str], folder: Path, target: str, arguments: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """`forward`'s outputs. All its inputs must be arguments."""
    manifest = manifests.read(folder)
    entry = manifest["entries"]["forward"]
    build = next(each for each in manifest["programs"] if each["target"] == target)
    names = (slot["name"] for slot in entry["inputs"])
    _, sizes = signatures.checked(entry, dict(zip(names, arguments, strict=True)))
    _, *flags = native.command(folder.resolve(), manifest, build, "forward", sizes)
    first = next(at for at, flag in enumerate(flags) if flag.startswith("--input"))
    results = [f"out{number}.npy" for number in range(len(entry["outputs"]))]
    with tempfile.TemporaryDirectory() as scratch:
        for number, argument in enumerate(arguments):
            np.save(Path(scratch, f"in{number}.npy"), argument)
            flags[first + number] = f"--input=@in{number}.npy"
        flags += [f"--output=@{name}" for name in results]
        subprocess.run([*tool, *flags], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        return [np.load(Path(scratch, name)) for name in results]
