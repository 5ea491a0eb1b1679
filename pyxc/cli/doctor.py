"""`pyxc doctor`."""

import platform
import tempfile
import time
from collections.abc import Callable
from functools import partial

import pyxc
from pyxc import versions
from pyxc.errors import DeviceError, PyxcError
from pyxc.settings import TARGET_NAMES, config, values_of

_FOR_COMPILING = ("torch", "iree-base-compiler", "settings", "cache", "compile and run")


def run() -> int:
    """Checks versions, settings and drivers, then compiles and runs a small model."""
    checks: dict[str, Callable[[], str]] = {
        "pyxc": lambda: pyxc.__version__,
        "Python": lambda: f"{platform.python_version()} on {platform.platform()}",
        **{package: partial(_version, package) for package in versions.ACCEPTED},
        "settings": lambda: ", ".join(f"{k}={v}" for k, v in values_of(config).items()),
        "cache": _writable_cache,
        **{f"target {name}": partial(_driver, name) for name in TARGET_NAMES},
        "compile and run": _trial,
    }
    if versions.is_slim():
        checks = {name: check for name, check in checks.items() if name not in _FOR_COMPILING}
        checks["install"] = lambda: "slim: it runs exported modules, and compiles nothing"
    failures = 0
    for name, check in checks.items():
        try:
            verdict, finding = "ok", check()
        except Exception as error:
            verdict, finding, failures = "FAILED", str(error), failures + 1
        print(f"{verdict:<7}{name:<20}{finding}", flush=True)
    return min(failures, 1)


def _version(package: str) -> str:
    if complaint := versions.complaint(package):
        raise PyxcError(complaint)
    return str(versions.installed(package))


def _writable_cache() -> str:
    config.cache_dir.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=config.cache_dir).close()
    return f"{config.cache_dir} can be written"


def _driver(target: str) -> str:
    from pyxc.runtime.gpus import cards
    from pyxc.runtime.targets import TARGETS

    described = TARGETS[target]
    try:
        variant = described.local_variant()
    except DeviceError as error:
        if target == config.target:
            raise
        return f"not in use, and {error}"
    described.device()
    if described.api is None:
        return f"driver {described.driver}"
    lacked = [dtype for dtype, needs in described.needs.items() if described.lacking(needs)]
    limits = f"; no {', '.join(lacked)}" if lacked else ""
    return f"{cards.chosen(described.api).card.name}, compiled as {variant.name}{limits}"


def _trial() -> str:
    device = pyxc.device()
    import torch

    model, x = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.GELU()), torch.randn(2, 8)
    expected, start = model(x), time.perf_counter()
    # An empty cache makes sure that the compiler really runs.
    with tempfile.TemporaryDirectory() as empty:
        config.execution, config.fallback, config.cache_dir = "compiled", "error", empty
        torch.testing.assert_close(model.to(device)(x.to(device)).cpu(), expected)
    return f"matches PyTorch, in {time.perf_counter() - start:.1f} s"
