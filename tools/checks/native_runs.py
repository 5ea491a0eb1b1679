"""Runs an exported module with IREE's own `iree-run-module`, as a host without Python would."""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyxc import versions
from pyxc.runtime.modules import choosing, native, signatures
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.targets import full_name

RUNTIME = f"iree-base-runtime=={versions.installed('iree-base-runtime')}"


def pip(python: object, *arguments: object) -> None:
    subprocess.run([str(python), "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def arm_tool(scratch: Path) -> list[str]:
    options = ["--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_aarch64"]
    pip(sys.executable, "download", *options, "--dest", scratch / "arm", RUNTIME)
    with zipfile.ZipFile(next((scratch / "arm").glob("*.whl"))) as wheel:
        wheel.extractall(scratch / "arm")
    tool = scratch / "arm/iree/_runtime_libs/iree-run-module"
    tool.chmod(0o755)
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", str(tool)]


def run_natively(
    tool: Sequence[str], folder: Path, target: str, arguments: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """`forward`'s outputs, from the program of a target or a `target-variant`.

    All its inputs must be arguments.
    """
    manifest = manifests.read(folder)
    entry = manifest["entries"]["forward"]
    if target == full_name("cpu"):
        build = choosing.choose(folder, manifest, target)
    else:
        build = next(each for each in manifest["programs"] if each["file"].startswith(target))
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
