"""Compiles a module's programs from its IR, for `pyxc.export` and `pyxc rebuild`."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyxc import pipeline, versions
from pyxc.errors import SettingError
from pyxc.ir.graph import Graph
from pyxc.ir.text import parse
from pyxc.lower.stablehlo import emit_functions_for_iree
from pyxc.runtime import threads
from pyxc.runtime.compiler import compile_module, needs_libm
from pyxc.runtime.executable import workspace_sizes
from pyxc.runtime.modules import files, writing
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.manifest import Build, Entry
from pyxc.runtime.targets import BUILDS, full_name


def target_names(targets: str | Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(map(full_name, [targets] if isinstance(targets, str) else targets)))
    if not names:
        raise SettingError("targets must name at least one target")
    return names


def add_programs(
    draft: writing.Draft,
    entries: Mapping[str, Entry],
    graphs: Mapping[str, Graph],
    targets: Sequence[str],
) -> list[Build]:
    def source_for(target: str) -> str:
        passes = pipeline.passes_for(target)
        return emit_functions_for_iree(
            {
                name: (
                    pipeline.run_passes(graphs[name], passes),
                    [each["name"] for each in entry["weights"]],
                )
                for name, entry in entries.items()
            }
        )

    wanted = [(name, target) for name in targets for target in BUILDS[name]]
    sources = {kind: source_for(kind) for kind in {target.name for _, target in wanted}}
    with ThreadPoolExecutor(threads.count()) as pool:
        codes = list(pool.map(lambda each: compile_module(sources[each[1].name], each[1]), wanted))
    return [
        Build(
            target=name,
            variant=target.variant,
            features=list(target.features),
            system="linux" if needs_libm(sources[target.name], target) else None,
            iree=str(versions.installed("iree-base-compiler")),
            workspaces=workspace_sizes(code, entries),
            file=draft.add(f"{name}-{target.variant}", "vmfb", code),
        )
        for (name, target), code in zip(wanted, codes, strict=True)
    ]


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
