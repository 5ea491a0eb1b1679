"""Compiles and links a bundle's kernels, with the LLVM and the linker in IREE's wheel."""

import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyxc.bundle.plan import Build, Plan
from pyxc.errors import CompileError
from pyxc.runtime import threads
from pyxc.runtime.binaries import bundled
from pyxc.runtime.kernel_libraries import compile_to_object
from pyxc.runtime.toolchains import Toolchain


def library_name(plan: Plan, build: Build) -> str:
    return f"{plan.name}_{build.variant.name}"


def query_name(plan: Plan, build: Build) -> str:
    """The function that lists the build's kernels."""
    return f"{library_name(plan, build)}_library_query"


def linked_kernels(plan: Plan, toolchain: Toolchain, flavor: str, flags: Sequence[str]) -> bytes:
    """The kernels of every build, as one file."""

    def compiled(build: Build) -> bytes:
        name, executables = library_name(plan, build), build.kernels.executables
        return compile_to_object(name, executables, build.variant.flags, toolchain)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(threads.cores()) as pool:
        paths = [Path(folder, f"{build.variant.name}.o") for build in plan.builds]
        for path, code in zip(paths, pool.map(compiled, plan.builds), strict=True):
            path.write_bytes(code)
        output = Path(folder, "linked")
        command = [bundled("iree-lld"), "-flavor", flavor, *flags, *map(str, paths)]
        done = subprocess.run([*command, "-o", str(output)], capture_output=True, text=True)
        if done.returncode:
            raise CompileError(f"the kernels could not be linked: {done.stderr}")
        return output.read_bytes()
