"""Compiles a module's kernels apart from its host code, into libraries that programs can share.

IREE's own pipeline walks every kernel in each of its many passes over the host code, and then
makes machine code on one core. So the host code is compiled against empty libraries, at the same
time as the real ones, which then take their place.
"""

import contextlib
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pyxc.errors import CompileError
from pyxc.runtime import cache, threads, tool_runs
from pyxc.runtime.binaries import bundled
from pyxc.runtime.toolchains import Toolchain

# How a module starts if all its arithmetic is in pyxc's kernels.
_HEADER = re.compile(r"^module attributes \{pyxc\.kernels.*\n", re.M)
_KERNEL = re.compile(
    r"hal\.executable\.source private @(\w+) \{\n(.*?)\nbuiltin\.module \{\n(.*?)\n\} \}\n", re.S
)
_BYTES = r'dense<"0x\w+"> : vector<\d+xi8>'

_TARGET_FLAGS = ("--iree-llvmcpu-", "--iree-hal-local-", "--iree-cuda-")

# A library's fixed cost is about that of compiling this many kernels.
_KERNELS_WORTH_A_LIBRARY = 8
_KERNELS_WORTH_A_CORE = 32
_MAX_REMEMBERED_KERNELS = 4096


class _Kernel(NamedTuple):
    name: str
    export: str
    function: str

    @property
    def key(self) -> str:
        return cache.key_of(*self)


class _Library(NamedTuple):
    """`code` is MLIR's text for its bytes, if it is compiled already."""

    kernels: list[_Kernel]
    code: str | None = None


def has_own_kernels(module: str) -> bool:
    return bool(_HEADER.search(module))


def compile_to_vm(
    module: str,
    flags: Sequence[str],
    toolchain: Toolchain,
    compile_host: Callable[[str], str],
    sharing: str | None,
) -> str:
    """The module in IREE's VM dialect, to which `compile_host` lowers its host code.

    Programs with the same `sharing` key reuse each other's libraries. Without one, a program has
    one library, of its own kernels alone.
    """
    kernels = [_Kernel(*each) for each in _KERNEL.findall(module)]
    command, *linking = _commands(flags, toolchain)
    index = _Index(cache.key_of(sharing, *command[1:])) if sharing else None
    planned = _partition(kernels, index) if index else [_Library(kernels)]
    libraries = {f"library{at}": each for at, each in enumerate(planned) if each.kernels}

    def code_of(text: str) -> str:
        if toolchain.complete:
            with tool_runs.started(linking[0], toolchain.complete(text)) as linked:
                text = linked().decode()
        return _only(_BYTES, text)[0]

    with contextlib.ExitStack() as stack:
        outputs = {
            name: stack.enter_context(tool_runs.started(command, _source(name, each, toolchain)))
            for name, each in libraries.items()
            if each.code is None
        }
        host = compile_host(_host_code(module, libraries, toolchain))
        for name, library in libraries.items():
            code = library.code or code_of(outputs[name]().decode())
            stand_in = _only(rf"vm\.rodata private @{name}_\w+ <[^>]*> ({_BYTES})", host)
            host = host[: stand_in.start(1)] + code + host[stand_in.end(1) :]
            if index and library.code is None:
                index.add(library.kernels, code)
    return host


def compile_to_object(
    name: str, executables: Sequence[str], flags: Sequence[str], toolchain: Toolchain
) -> bytes:
    """An object file for a CPU, whose one symbol, `NAME_library_query`, lists the kernels."""
    library = _Library([_Kernel(*_only(_KERNEL, each).groups()) for each in executables])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.o")
        static = ["link-embedded=false", "link-static", f"static-library-output-path={path}"]
        (command,) = _commands([*flags, *(f"--iree-llvmcpu-{each}" for each in static)], toolchain)
        with tool_runs.started(command, _source(name, library, toolchain)) as finished:
            finished()
        return path.read_bytes()


def _commands(flags: Sequence[str], toolchain: Toolchain) -> list[list[str]]:
    start = [bundled("iree-opt"), *(each for each in flags if each.startswith(_TARGET_FLAGS))]
    pipelines = toolchain.pipelines()
    return [[*start, "--verify-each=false", f"--pass-pipeline={each}"] for each in pipelines]


class _Index:
    """Which library in the disk cache has each kernel. Processes that race lose only entries."""

    def __init__(self, key: str) -> None:
        self._key = key

    def _read(self) -> dict[str, str]:
        return dict(json.loads(cache.load(self._key, "kernel") or "{}"))

    def find(self, kernels: Sequence[_Kernel]) -> list[_Library]:
        homes, groups = self._read(), defaultdict[str, list[_Kernel]](list)
        for kernel in kernels:
            if home := homes.get(kernel.key):
                groups[home].append(kernel)
        large = {key: x for key, x in groups.items() if len(x) >= _KERNELS_WORTH_A_LIBRARY}
        loaded = ((each, cache.load(key, "kernel")) for key, each in large.items())
        return [_Library(each, code.decode()) for each, code in loaded if code]

    def add(self, kernels: Sequence[_Kernel], code: str) -> None:
        if len(kernels) >= _KERNELS_WORTH_A_LIBRARY:
            cache.store(key := cache.key_of(code), code.encode(), "kernel")
            homes = [*self._read().items(), *((each.key, key) for each in kernels)]
            latest = json.dumps(homes[-_MAX_REMEMBERED_KERNELS:])
            cache.store(self._key, latest.encode(), "kernel")


def _partition(kernels: list[_Kernel], index: _Index) -> list[_Library]:
    found = index.find(kernels) if len(kernels) >= _KERNELS_WORTH_A_LIBRARY else []
    compiled = {kernel.name for library in found for kernel in library.kernels}
    new = [each for each in kernels if each.name not in compiled]
    count = max(1, min(threads.cores(), len(new) // _KERNELS_WORTH_A_CORE))
    return [*found, *(_Library(new[first::count]) for first in range(count))]


def _source(name: str, library: _Library, toolchain: Toolchain) -> str:
    apart = [_executable(each.name, [each]) for each in library.kernels if toolchain.linking]
    start = f"module attributes {{hal.device.targets = [{toolchain.device} : !hal.device]}} {{\n"
    return "".join([start, *(apart or [_executable(name, library.kernels)]), "}\n"])


def _exports(kernels: Sequence[_Kernel]) -> list[str]:
    return [x.export.replace("ordinal(0)", f"ordinal({at})") for at, x in enumerate(kernels)]


def _executable(name: str, kernels: Sequence[_Kernel]) -> str:
    functions = [each.function for each in kernels]
    start = f"hal.executable.source public @{name} {{"
    return "\n".join([start, *_exports(kernels), "builtin.module {", *functions, "} }\n"])


def _stand_in(name: str, kernels: Sequence[_Kernel], toolchain: Toolchain) -> str:
    start, end = f"hal.executable.source private @{name} {{", "builtin.module {} }\n"
    if toolchain.external:
        code = "objects([#hal.executable.object<{data = dense<0> : vector<4xi8>}>])"
        variant = f"hal.executable.variant public @code target({toolchain.external}) {code}"
        start, end = f"hal.executable private @{name} {{ {variant} {{", "} }\n"
    return "\n".join([start, *_exports(kernels), end])


def _host_code(module: str, libraries: Mapping[str, _Library], toolchain: Toolchain) -> str:
    homes = {kernel.name: name for name, each in libraries.items() for kernel in each.kernels}
    rest, variant = _KERNEL.sub("", module), "::@code" if toolchain.external else ""
    rest = re.sub(r"(?<=\.dispatch @)\w+", lambda kernel: homes[kernel[0]] + variant, rest)
    stand_ins = [_stand_in(name, each.kernels, toolchain) for name, each in libraries.items()]
    return _HEADER.sub(lambda header: "".join([header[0], *stand_ins]), rest)


def _only(pattern: str | re.Pattern[str], text: str) -> re.Match[str]:
    found = list(re.finditer(pattern, text))
    if len(found) != 1:
        raise CompileError(f"its output has {len(found)} places for a library's code, not 1")
    return found[0]
