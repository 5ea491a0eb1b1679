"""Which of a module's programs this machine runs."""

import shlex
import sys
from pathlib import Path

from pyxc.errors import DeviceError, ModuleError
from pyxc.runtime import processors
from pyxc.runtime.gpus import cards
from pyxc.runtime.modules.manifest import Build, Manifest
from pyxc.runtime.targets import EXPORTED, full_name


def choose(folder: Path, manifest: Manifest, target: str | None) -> Build:
    """The first program that can run, for `target` if given. Software drivers are tried last."""
    builds = manifest["programs"]
    if target is not None:
        name = full_name(target)
        builds = [build for build in builds if build["target"] == name]
    in_software = []
    for build in builds:
        if obstacle(build) is None:
            api = EXPORTED[build["target"]].api
            if api is None or cards.chosen(api).card.merit:
                return build
            in_software.append(build)
    if in_software:
        return in_software[0]
    reasons = [f"{title_of(build)} {obstacle(build)}" for build in builds]
    has_target = any(build["target"] == full_name(target or "cpu") for build in builds)
    remedy = "" if has_target else f"; run: {rebuild_command(folder)} --target {target or 'cpu'}"
    found = "; ".join(reasons) or f"it has none for {target}"
    raise ModuleError(f"{folder} has no program that runs here: {found}{remedy}")


def obstacle(build: Build) -> str | None:
    here, target = processors.architecture(), EXPORTED.get(build["target"])
    if target is None:
        return "needs a newer pyxc"
    if target.api is None and build["target"] != f"cpu-{here}":
        return f"is not for this {here} processor"
    try:
        missing = ", ".join(target.lacking(build["features"]))
    except DeviceError as error:
        return f"cannot run, since {error}"
    if missing:
        lacker = "features that this GPU" if target.api else "CPU features that this processor"
        return f"needs {lacker} lacks ({missing})"
    if build["system"] not in (None, sys.platform):
        return f"needs the C library of {build['system']}"
    return None


def title_of(build: Build) -> str:
    return f"{build['target']} ({build['variant']})"


def rebuild_command(folder: Path) -> str:
    return shlex.join(["pyxc", "rebuild", str(folder)])
