"""`pyxc bundle`: a module as a C library or as WebAssembly, with no part of IREE's runtime.

IREE compiles only the kernels. The host code becomes tables, which a small runtime in the app's
language walks. `plan.py` makes the tables, and `c/` and `wasm/` each have a runtime.
"""

import re
from pathlib import Path

from pyxc.bundle import c, folders, wasm
from pyxc.bundle.plan import Plan, plan_of
from pyxc.errors import SettingError
from pyxc.ir.text import parse
from pyxc.runtime.modules import files
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.targets import BUNDLED, full_name


def write_bundle(
    module: Path, host: str, folder: Path, name: str = "model", target: str | None = None
) -> list[Path]:
    """Returns the files that it wrote."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name == "run":
        raise SettingError(f"--name must be a C name in lower case other than run, not {name!r}")
    if host == "wasm" and target:
        raise SettingError("--target is only for C; WebAssembly runs on every processor")
    target = "wasm" if host == "wasm" else full_name(target or "cpu")
    if target not in BUNDLED:
        raise SettingError(f"a bundle runs on a CPU, not on {target}")
    manifest = manifests.read(module)
    graphs = {
        title: parse(files.contents(module, manifest, entry["ir"]).decode())
        for title, entry in manifest["entries"].items()
    }
    return write_plan(
        plan_of(manifest, graphs, files.stored_tensors(module, manifest), name, target), folder
    )


def write_plan(plan: Plan, folder: Path) -> list[Path]:
    code = (wasm if plan.target == "wasm" else c).files_of(plan)
    return folders.write(folder, {**code, f"{plan.name}.weights": plan.weights.chunks()})
