"""What IREE needs to know about each kind of hardware."""

from typing import NamedTuple

from pyxc.errors import SettingError
from pyxc.runtime import processors


class Target(NamedTuple):
    """`flags` always apply. `tunings` are tried in order, fastest first, until one compiles.

    An exported program is known by its `variant`, and runs only where its `features` are.
    """

    name: str
    driver: str
    flags: tuple[str, ...]
    tunings: tuple[tuple[str, ...], ...]
    variant: str = ""
    features: tuple[str, ...] = ()


def _cpu(*choices: str, variant: str = "", features: str = "") -> Target:
    flags = (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        *(f"--iree-llvmcpu-target-{choice}" for choice in choices),
        "--iree-llvmcpu-debug-symbols=false",
        # The default limit stops one BERT layer.
        "--iree-llvmcpu-stack-allocation-limit=262144",
    )
    # No data tiling: its kernels read a strided operand as if it were contiguous.
    cautious = (
        "--iree-dispatch-creation-fuse-multi-use=false",
        "--iree-llvmcpu-fail-on-large-vector=false",
    )
    return Target("cpu", "local-task", flags, ((), cautious), variant, tuple(features.split()))


TARGETS = {target.name: target for target in [_cpu("cpu=host")]}

_X86 = "triple=x86_64-unknown-linux-gnu"
_SSE = "sse3 ssse3 sse4.1 sse4.2 popcnt"

# What an export builds for each of its targets, the fastest first.
BUILDS = {
    "cpu-x86_64": (
        _cpu(
            _X86,
            "cpu=x86-64-v3",
            # These cannot be looked for at load.
            "cpu-features=-bmi,-bmi2,-lzcnt,-movbe",
            variant="avx2",
            features=f"{_SSE} avx avx2 fma f16c",
        ),
        _cpu(_X86, "cpu=x86-64-v2", variant="baseline", features=_SSE),
    ),
    "cpu-aarch64": (_cpu("triple=aarch64-unknown-linux-gnu", "cpu=generic", variant="baseline"),),
}


def full_name(target: object) -> str:
    """An export's name for the target. `cpu` stands for this machine's architecture."""
    name = f"cpu-{processors.architecture()}" if target == "cpu" else str(target)
    if name not in BUILDS:
        raise SettingError(f"unknown target {name!r}; the targets are cpu, {', '.join(BUILDS)}")
    return name
