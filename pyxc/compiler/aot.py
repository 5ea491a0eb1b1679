"""Compiles a module's programs from its IR, for `pyxc.export` and `pyxc rebuild`."""

import functools
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyxc import versions
from pyxc.compiler import emission
from pyxc.compiler.program import compile_with_fallback
from pyxc.errors import SettingError
from pyxc.ir.graph import Graph
from pyxc.ir.passes.editing import with_sizes
from pyxc.ir.text import parse
from pyxc.lower import pipeline
from pyxc.lower.bufferization.globals import Functions
from pyxc.runtime import threads
from pyxc.runtime.executable import workspace_sizes
from pyxc.runtime.iree_compile import needs_libm
from pyxc.runtime.modules import files, writing
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.manifest import Build, Entry
from pyxc.runtime.modules.specializations import functions_of
from pyxc.runtime.targets import EXPORTED, Variant, full_name, variants_for

_NODES_WORTH_A_WORKER = 4000


def target_names(targets: str | Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(map(full_name, [targets] if isinstance(targets, str) else targets)))
    if not names:
        raise SettingError("targets must name at least one target")
    return names


def functions_for(entries: Mapping[str, Entry], graphs: Mapping[str, Graph]) -> Functions:
    return {
        function: (
            with_sizes(graphs[name], sizes) if sizes else graphs[name],
            [each["name"] for each in entry["weights"]],
        )
        for name, entry in entries.items()
        for function, sizes in functions_of(name, entry).items()
    }


class _Emitter:
    """Emits one module at a time in this process, and for a large model a second in a worker."""

    def __init__(self, functions: Functions) -> None:
        self._functions, self._lock = functions, threading.Lock()
        self._here = functools.cache(functools.partial(pipeline.module_to_export, functions))
        self._is_large = sum(len(g.nodes) for g, _ in functions.values()) >= _NODES_WORTH_A_WORKER

    def __call__(self, backend: pipeline.Backend) -> str:
        if not self._lock.acquire(blocking=not self._is_large):
            return emission.module_to_export(self._functions, backend)
        try:
            return self._here(backend)
        finally:
            self._lock.release()


def dtype_names_in(graphs: Mapping[str, Graph]) -> set[str]:
    """NumPy's names, by which the runtime knows dtypes."""
    return {dtype.numpy_name for graph in graphs.values() for dtype in graph.dtypes()}


def add_programs(
    draft: writing.Draft,
    entries: Mapping[str, Entry],
    graphs: Mapping[str, Graph],
    targets: Sequence[str],
) -> list[Build]:
    functions = functions_for(entries, graphs)
    dtypes = dtype_names_in(graphs)
    emit = _Emitter(functions)

    def compiled(name: str, variant: Variant) -> tuple[Build, bytes]:
        target = EXPORTED[name]
        code, source = compile_with_fallback(emit, target.name, variant)
        build = Build(
            target=name,
            variant=variant.name,
            features=[*variant.features, *target.features_for(dtypes)],
            system="linux" if needs_libm(source, target) else None,
            iree=str(versions.installed("iree-base-compiler")),
            workspaces=workspace_sizes(code, functions),
            file="",
        )
        return build, code

    wanted = [
        (name, variant)
        for name in targets
        for variant in variants_for(EXPORTED[name].exports[name], dtypes)
    ]
    with ThreadPoolExecutor(threads.count()) as pool:
        built = list(pool.map(compiled, *zip(*wanted, strict=True)))
    for build, code in built:
        build["file"] = draft.add(f"{build['target']}-{build['variant']}", "vmfb", code)
    return [build for build, _ in built]


def rebuild(folder: Path, more_targets: Sequence[str]) -> list[Build]:
    """Builds the module's programs again, and any for further targets."""
    manifests.read(folder)
    with writing.drafting(folder) as draft:
        # Read again, now that nothing else can write it.
        manifest = manifests.read(folder)
        targets = target_names([*(each["target"] for each in manifest["programs"]), *more_targets])
        graphs = {
            name: parse(files.contents(folder, manifest, entry["ir"]).decode())
            for name, entry in manifest["entries"].items()
        }
        manifest["programs"] = add_programs(draft, manifest["entries"], graphs, targets)
        known = manifest["files"] | draft.files
        manifest["files"] = {name: known[name] for name in manifests.files_named_by(manifest)}
        draft.commit(manifest)
    return manifest["programs"]
