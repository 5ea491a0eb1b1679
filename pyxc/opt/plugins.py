"""`--load-plugin`: runs a module that registers extensions."""

import importlib
import runpy
import sys
from pathlib import Path

from pyxc.errors import PyxcError


def load_plugin(name: str) -> None:
    """As with `python`, a module may be in the current folder, and a file sees its siblings."""
    is_file = name.endswith(".py")
    sys.path.insert(0, str(Path(name).resolve().parent if is_file else Path.cwd()))
    try:
        if is_file:
            runpy.run_path(name)
        else:
            importlib.import_module(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise PyxcError(f"cannot load the plugin {name}: {cause}") from error
