"""Finds the native tools in IREE's wheels. Their console scripts would add 0.3 s to each run."""

import functools
import importlib.util
import shutil
from pathlib import Path

from pyxc.errors import CompileError

_HOMES = {"iree.compiler": "_mlir_libs", "iree._runtime_libs": ""}


@functools.cache
def bundled(name: str) -> str:
    for module, inside in _HOMES.items():
        package = importlib.util.find_spec(module)
        for folder in (package.submodule_search_locations or []) if package else []:
            if found := shutil.which(name, path=Path(folder, inside)):
                return found
    raise CompileError(f"{name} was not found; install the iree-base-compiler package")
