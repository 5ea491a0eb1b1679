"""Compiles a module with `iree-compile`, through the disk cache."""

import functools
import importlib.metadata
import inspect
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from pyxc.errors import CompileError
from pyxc.runtime import cache, kernel_libraries, llvm, processors, tool_runs, toolchains
from pyxc.runtime.binaries import bundled
from pyxc.runtime.gpus import launches
from pyxc.runtime.targets import Target, Variant
from pyxc.settings import config
from pyxc.support import stats

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    # Work that depends on no input runs once, at load. This would compile it a second time.
    "--iree-opt-const-eval=false",
)
_FROM_PLANNED = "--compile-from=stream"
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
    if "hal.executable" in source:
        given.append(_VERIFY_ONLY_WHEN_PARSING)
    if "pyxc.planned" in source:
        given.append(_FROM_PLANNED)
    recipe = repr((given, list(map(_source_of, (llvm, launches, kernel_libraries, toolchains)))))
    key = cache.key_of(source, recipe, identity())
    program = cache.load(key)
    if program is None:
        with cache.claim(key):
            # Another process may have been compiling it.
            if (program := cache.load(key)) is None:
                # An exported program must not carry the kernels of others.
                is_exported = any(variant in each for each in target.exports.values())
                return _compile_and_store(key, source, given, target, not is_exported)
    stats.counts["cache_hits"] += 1
    return program


def _compile_and_store(
    key: str, source: str, given: list[str], target: Target, shares_kernels: bool
) -> bytes:
    flags = [*given, *(_system_linking_flags(given) if needs_libm(source, target) else [])]
    stats.counts["compiles"] += 1
    try:
        with stats.timing("compiling"):
            if kernel_libraries.has_own_kernels(source):
                program = _compile_with_libraries(source, flags, target, shares_kernels)
            else:
                program = _compile_plain(source, flags)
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


def _compile_plain(source: str, flags: list[str]) -> bytes:
    halfway = _run_compiler(source, [*flags, f"--compile-to={_HALFWAY}"]).decode()
    return _run_compiler(llvm.forbid_contraction(halfway), [*flags, f"--compile-from={_HALFWAY}"])


def _compile_with_libraries(
    source: str, flags: list[str], target: Target, shares_kernels: bool
) -> bytes:
    def compile_host(host: str) -> str:
        options = [*flags, "--iree-hal-link-executables=false"]
        if target.api and _FROM_PLANNED not in flags:
            commands = _run_compiler(host, [*options, "--compile-to=hal"]).decode()
            host, options = launches.allow_empty_tensors(commands), [*options, "--compile-from=hal"]
        return _run_compiler(host, [*options, "--compile-to=vm"]).decode()

    sharing = identity() if shares_kernels else None
    module = kernel_libraries.compile_to_vm(source, flags, target.toolchain, compile_host, sharing)
    others = [each for each in flags if each != _FROM_PLANNED]
    return _run_compiler(module, [*others, "--compile-from=vm"])


def _run_compiler(source: str, flags: list[str]) -> bytes:
    with tool_runs.started([compiler_path(), "-", *flags], source) as output:
        return output()


def _system_linking_flags(given: list[str]) -> list[str]:
    """Builds a shared library, which takes math functions from the process's C library."""
    flags = ["--iree-llvmcpu-link-embedded=false"]
    if sys.platform != "linux" and not any(each.endswith("-linux-gnu") for each in given):
        # A library for macOS or Windows needs that system's SDK, whose linker IREE finds itself.
        return flags
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    linker = join([bundled("iree-lld"), "-flavor", "gnu"])
    return [*flags, f"--iree-llvmcpu-system-linker-path={linker}"]


def compiler_path() -> str:
    return bundled("iree-compile")


@functools.cache
def _source_of(editor: ModuleType) -> str:
    """The cache key covers the source of what edits a module, so a fix to that takes effect."""
    return inspect.getsource(editor)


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
