"""`pyxc bundle`: a module as a C library or as WebAssembly, with no part of IREE's runtime.

IREE compiles only the kernels. The host code becomes tables, which a small runtime in the app's
language walks. `plan.py` makes the tables, and `c/` and `wasm/` each have a runtime.
"""

import re
from pathlib import Path

from pyxc.bundle import c, folders, wasm
from pyxc.bundle.plan import plan_of
from pyxc.errors import SettingError
from pyxc.runtime.targets import BUNDLED, full_name

_FILES = {"c": c.files_of, "wasm": wasm.files_of}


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
    plan = plan_of(module, name, target)
    return folders.write(folder, {**_FILES[host](plan), f"{name}.weights": plan.weights.chunks()})
