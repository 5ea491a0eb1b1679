"""`pyxc launch`."""

import runpy
import sys
from pathlib import Path

import pyxc
from pyxc.errors import PyxcError


def prepare(script: Path, arguments: list[str], target: str | None) -> int:
    """Runs a script that was written for CUDA on the pyxc device."""
    if not script.is_file():
        raise PyxcError(f"there is no script {script}")
    from pyxc.capture.device import device_module, redirection

    redirection.install(target)
    place = f"{pyxc.config.target} target ({device_module.get_device_name()})"
    print(f"pyxc: this script's CUDA calls run on the pyxc device, on the {place}", file=sys.stderr)
    sys.argv[:], sys.path[0] = [str(script), *arguments], str(script.resolve().parent)
    return 0


def run() -> int:
    """The script's errors, interrupts and exit status are its own."""
    runpy.run_path(sys.argv[0], run_name="__main__")
    return 0
