"""This machine's processor. A program built for one with more instructions dies with SIGILL."""

import functools
import importlib
import platform
from collections.abc import Iterable
from pathlib import Path


def architecture() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def lacking(features: Iterable[str]) -> list[str]:
    """Those of the features, by LLVM's names, that this processor does not have."""
    # numpy asks the processor itself, which works on every system and under an emulator.
    found = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    spelled = {"fma": "FMA3", "sse4.1": "SSE41", "sse4.2": "SSE42"}
    return [name for name in features if not found.get(spelled.get(name, name.upper()))]


@functools.cache
def identity() -> str:
    """A string that identifies this processor's instruction set."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    wanted = ("model name", "flags", "Features", "CPU part", "isa")
    return "\n".join(sorted({line for line in lines if line.startswith(wanted)}))
