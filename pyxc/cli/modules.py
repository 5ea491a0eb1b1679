"""`pyxc inspect`, `pyxc rebuild` and `pyxc bundle`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pyxc.errors import ModuleError
from pyxc.runtime.modules import choosing, files, native, signatures
from pyxc.runtime.modules import manifest as manifests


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
        print(f"\nEntry point {name}", *signatures.description_of(entry), sep="\n  ")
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
    _require_compiler()
    from pyxc.compiler import aot

    for build in aot.rebuild(module, target):
        print(f"Built {choosing.title_of(build)}")
    return 0


def bundle(module: Path, host: str, output: Path, name: str, target: str | None) -> int:
    """Writes an exported module as a C library or as WebAssembly. It needs no PyTorch."""
    _require_compiler()
    from pyxc.bundle import write_bundle

    for path in write_bundle(module, host, output, name, target):
        print(f"{path.stat().st_size:>15,} bytes  {path}")
    return 0


def _require_compiler() -> None:
    from pyxc import versions

    if complaint := versions.complaint("iree-base-compiler"):
        raise ModuleError(complaint)
