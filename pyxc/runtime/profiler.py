"""Times each kernel of a compiled program. Only IREE's own tool can read its device's counters."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyxc.errors import PyxcError
from pyxc.runtime.binaries import bundled
from pyxc.runtime.executable import Executable, index_of
from pyxc.runtime.targets import Target

_ROW = re.compile(r"host_execute (\S+) +count=(\d+) total=(\S+) (\w+)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
# A loop that ends on real data may never end on zeros.
_TIMEOUT = 1200


class Tensor(NamedTuple):
    """`element` is the name that IREE gives the dtype."""

    shape: tuple[int, ...]
    element: str
    size_in_bytes: int


class KernelTime(NamedTuple):
    """For one run of the program."""

    name: str
    calls: int
    seconds: float


def kernel_times(
    code: bytes,
    target: Target,
    parameters: Sequence[Tensor],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    runs: int,
) -> list[KernelTime]:
    """Each kernel's time, slowest first. Operands are zeros, which take as long as any value."""
    sizes = (max(1, each.size_in_bytes) for each in parameters)
    index = index_of({f"p{number}": bytes(size) for number, size in enumerate(sizes)})
    buffers = [each.size_in_bytes for each in outputs]
    if (workspace := Executable(code, target).function().workspace_size) is not None:
        buffers.append(workspace)
    flags = [f"--input={'x'.join([*map(str, each.shape), each.element])}=" for each in inputs]
    flags += [f"--input=&{max(size, 16)}xi8=0" for size in buffers]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.vmfb").write_bytes(code)
        if parameters:
            index.create_archive_file(str(Path(folder, "weights.irpa")))
            flags.append("--parameters=weights=weights.irpa")
        flags += ["--module=program.vmfb", "--function=main", f"--device={target.driver}"]
        flags += ["--print_device_statistics=true", f"--benchmark_min_time={runs}x"]
        command = [bundled("iree-benchmark-module"), *flags]
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=_TIMEOUT, check=False
            )
        except subprocess.TimeoutExpired:
            raise PyxcError(f"{runs} runs on zeros did not end within {_TIMEOUT} s") from None
    if done.returncode:
        raise PyxcError(f"IREE could not run the program: {done.stderr.strip()[-500:]}")
    times = [
        KernelTime(name, int(count) // runs, float(total) * _SECONDS[unit] / runs)
        for name, count, total, unit in _ROW.findall(done.stdout + done.stderr)
    ]
    return sorted((each for each in times if each.calls), key=lambda each: -each.seconds)
