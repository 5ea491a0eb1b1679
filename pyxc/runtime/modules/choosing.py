"""Which of a module's programs this machine runs."""

import shlex
import sys
from pathlib import Path

from pyxc.errors import ModuleError
from pyxc.runtime import processors
from pyxc.runtime.modules.manifest import Build, Manifest
from pyxc.runtime.targets import full_name


def choose(folder: Path, manifest: Manifest, target: str | None) -> Build:
    """The first that can run, of those for `target` if there is one."""
    builds = manifest["programs"]
    if target is not None:
        name = full_name(target)
        builds = [build for build in builds if build["target"] == name]
    for build in builds:
        if obstacle(build) is None:
            return build
    reasons = [f"{title_of(build)} {obstacle(build)}" for build in builds]
    has_target = any(build["target"] == full_name(target or "cpu") for build in builds)
    remedy = "" if has_target else f"; run: {rebuild_command(folder)} --target {target or 'cpu'}"
    found = "; ".join(reasons) or f"it has none for {target}"
    raise ModuleError(f"{folder} has no program that runs here: {found}{remedy}")


def obstacle(build: Build) -> str | None:
    here = processors.architecture()
    if build["target"] != f"cpu-{here}":
        return f"is not for this {here} processor"
    if missing := processors.lacking(build["features"]):
        return f"needs CPU features that this processor lacks ({', '.join(missing)})"
    if build["system"] not in (None, sys.platform):
        return f"needs the C library of {build['system']}"
    return None


def title_of(build: Build) -> str:
    return f"{build['target']} ({build['variant']})"


def rebuild_command(folder: Path) -> str:
    return shlex.join(["pyxc", "rebuild", str(folder)])
