"""`pyxc inspect` and `pyxc rebuild`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pyxc.errors import ModuleError
from pyxc.runtime.modules import choosing, files, native, signatures, sizes
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.manifest import Entry


def inspect(module: Path) -> int:
    """Shows an exported module's signatures, state and programs, and checks its files."""
    manifest = manifests.read(module)
    for name in manifest["files"]:
        files.mapped(module, manifest, name).close()
    makers = ", ".join(f"{name} {version}" for name, version in manifest["made_with"].items())
    print(f"{module}: format {manifest['version']}, made with {makers}")
    print(f"Weights and state: {manifest['files'][manifest['weights']]['bytes'] / 2**20:.1f} MB")
    for name, type_ in manifest["state"].items():
        print(f"  state {name}: {signatures.type_text(type_)}")
    for name, entry in manifest["entries"].items():
        print(f"\nEntry point {name}", *_signature(entry), sep="\n  ")
    print("\nPrograms")
    for build in manifest["programs"]:
        verdict = choosing.obstacle(build) or "runs here"
        print(f"  {choosing.title_of(build)}, by IREE {build['iree']}: {verdict}")
    runnable = [each for each in manifest["programs"] if choosing.obstacle(each) is None]
    build = (runnable or manifest["programs"])[0]
    print("\nWith IREE's own tool, on zeros at the least sizes")
    for name in manifest["entries"]:
        print(f"  {shlex.join(native.command(module, manifest, build, name))}")
    return 0


def rebuild(module: Path, target: Sequence[str]) -> int:
    """Compiles an exported module's programs again from its IR. It needs no PyTorch."""
    from pyxc import versions

    if complaint := versions.complaint("iree-base-compiler"):
        raise ModuleError(complaint)
    from pyxc.compiler import aot

    for build in aot.rebuild(module, target):
        print(f"Built {choosing.title_of(build)}")
    return 0


def _signature(entry: Entry) -> list[str]:
    lines = [
        f"{verb} {'state ' * (slot['kind'] == 'state')}{slot['name']}: {signatures.type_text(slot)}"
        for verb, side in (("takes", entry["inputs"]), ("gives", entry["outputs"]))
        for slot in side
        if slot["kind"] not in ("size", "check")
    ]
    lines += [f"{name} is {signatures.bounds_text(each)}" for name, each in entry["sizes"].items()]
    return lines + [f"needs {sizes.text_of(each)}" for each in entry["conditions"]]
