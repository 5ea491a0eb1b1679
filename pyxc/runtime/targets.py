"""What IREE needs to know about each kind of hardware."""

import functools
import platform
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    """`flags` always apply. `tunings` are tried in order, fastest first, until one compiles."""

    name: str
    driver: str
    flags: tuple[str, ...]
    tunings: tuple[tuple[str, ...], ...]


_CPU = Target(
    name="cpu",
    driver="local-task",
    flags=(
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--iree-llvmcpu-debug-symbols=false",
        # The default limit stops one BERT layer.
        "--iree-llvmcpu-stack-allocation-limit=262144",
    ),
    # No data tiling: its kernels read a strided operand as if it were contiguous.
    tunings=(
        (),
        (
            "--iree-dispatch-creation-fuse-multi-use=false",
            "--iree-llvmcpu-fail-on-large-vector=false",
        ),
    ),
)

TARGETS = {target.name: target for target in [_CPU]}


@functools.cache
def host_processor() -> str:
    """Identifies this machine's instruction set: a program built for another dies with SIGILL."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    wanted = ("model name", "flags", "Features", "CPU part", "isa")
    return "\n".join(sorted({line for line in lines if line.startswith(wanted)}))
