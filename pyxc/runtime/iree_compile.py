"""Runs `iree-compile` in a subprocess, so that its crashes and leaks stay out of ours."""

import functools
import importlib.metadata
import inspect
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from pyxc.errors import CompileError, CompileKilled
from pyxc.runtime import cache, processors
from pyxc.runtime.binaries import bundled
from pyxc.runtime.targets import Target, Variant
from pyxc.settings import config
from pyxc.support import interrupts, stats

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    # Work that depends on no input runs once, at load. This would compile it a second time.
    "--iree-opt-const-eval=false",
)
_HALFWAY = "executable-targets"
# Verifying pyxc's own kernels again after each of IREE's passes would take a third of a compile.
_VERIFY_ONLY_WHEN_PARSING = "--verify=false"

# IREE's self-contained libraries lack these functions in double precision.
_NEEDS_LIBM = re.compile(
    r"(stablehlo\.(sine|cosine|tanh|atan2|remainder)|math\.(sin|cos|tanh|atan2)|arith\.remf) .*f64"
)


def compile_module(source: str, target: Target, variant: Variant) -> bytes:
    """The compiled program, from the disk cache if it is there."""
    given = [*_COMMON_FLAGS, *variant.flags]
    if "stream.executable" in source:
        given.append(_VERIFY_ONLY_WHEN_PARSING)
    edits = [_source_of(each) for each in (target.postprocess, target.postprocess_launches) if each]
    recipe = repr((given, edits))
    key = cache.key_of(source, recipe, identity())
    program = cache.load(key)
    if program is None:
        with cache.claim(key):
            # Another process may have been compiling it.
            if (program := cache.load(key)) is None:
                return _compile_and_store(key, source, given, target)
    stats.counts["cache_hits"] += 1
    return program


def _compile_and_store(key: str, source: str, given: list[str], target: Target) -> bytes:
    flags = [*given, *(_system_linking_flags() if needs_libm(source, target) else [])]
    stats.counts["compiles"] += 1
    try:
        with stats.timing("compiling"):
            program = _compile(source, flags, target)
    except CompileError as failure:
        reason = str(failure).strip().partition("\n")[0][:300]
        raise type(failure)(
            f"IREE could not compile a graph for {target.name}: {reason}\n"
            f"A reproducer is saved at {_save_reproducer(key, source, flags, str(failure))}"
        ) from None
    cache.store(key, program)
    return program


def needs_libm(source: str, target: Target) -> bool:
    return target.name == "cpu" and bool(_NEEDS_LIBM.search(source))


def _compile(source: str, flags: list[str], target: Target) -> bytes:
    if target.postprocess is None:
        return _run_compiler(source, flags)
    halfway = _run_compiler(source, [*flags, f"--compile-to={_HALFWAY}"]).decode()
    target.check(halfway)
    module, start = target.postprocess(halfway), f"--compile-from={_HALFWAY}"
    if target.postprocess_launches and "?" in source:
        launches = _run_compiler(module, [*flags, start, "--compile-to=hal"]).decode()
        module, start = target.postprocess_launches(launches), "--compile-from=hal"
    return _run_compiler(module, [*flags, start])


def _run_compiler(source: str, flags: list[str]) -> bytes:
    command, limit = [compiler_path(), "-", *flags], config.compile_timeout
    try:
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, timeout=limit, check=False
        )
    except subprocess.TimeoutExpired:
        raise CompileError(f"it took more than PYXC_COMPILE_TIMEOUT, {limit:g} s") from None
    except OSError as error:
        interrupts.pass_on(error)
        raise CompileError(f"it did not start: {error}") from None
    if done.returncode or not done.stdout:
        log = done.stderr.decode(errors="replace")
        was_killed = -done.returncode in (signal.SIGKILL, signal.SIGTERM)
        raise (CompileKilled if was_killed else CompileError)(
            f"exit status {done.returncode}: {log}"
        )
    return done.stdout


def _system_linking_flags() -> list[str]:
    """Builds a shared library, which takes math functions from the process's C library."""
    linker = shlex.join([bundled("iree-lld"), "-flavor", "gnu"])
    return ["--iree-llvmcpu-link-embedded=false", f"--iree-llvmcpu-system-linker-path={linker}"]


def compiler_path() -> str:
    return bundled("iree-compile")


@functools.cache
def _source_of(postprocess: Callable[[str], str]) -> str:
    """The cache key covers the post-processor's source, so a fix to it takes effect."""
    return inspect.getsource(sys.modules[postprocess.__module__])


@functools.cache
def identity() -> str:
    """IREE's versions and the processor, on which every program depends."""
    versions = map(importlib.metadata.version, ["iree-base-compiler", "iree-base-runtime"])
    return " ".join([*versions, processors.identity()])


def _save_reproducer(key: str, source: str, flags: list[str], log: str) -> Path:
    """One file: the module, under comments that give the command and what it printed."""
    name = f"{key[:16]}.mlir"
    notes = [shlex.join(["iree-compile", name, *flags, "-o", "out.vmfb"])]
    notes += [f"  {line[:300]}" for line in log.splitlines()[:20]]
    text = "".join(f"// {note}\n" for note in notes) + source
    try:
        path = config.cache_dir / "failures" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError:
        path = Path(tempfile.mkdtemp(prefix="pyxc-"), name)
        path.write_text(text, encoding="utf-8")
    return path
