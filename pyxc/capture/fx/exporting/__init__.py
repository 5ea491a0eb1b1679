"""`pyxc.export`."""

import keyword
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pyxc import versions
from pyxc.capture.fx.exporting import comparison, tensors, tracing, weights
from pyxc.capture.fx.exporting.entry_points import Builder, EntryPoint
from pyxc.capture.fx.exporting.refusals import Refusal, require_none
from pyxc.compiler import aot
from pyxc.errors import ExportError
from pyxc.ir.dtypes import DType
from pyxc.ir.text import to_text
from pyxc.lower import pipeline
from pyxc.lower.legalize.packed_weights import HALVES
from pyxc.runtime.executable import index_of
from pyxc.runtime.modules import choosing, writing
from pyxc.runtime.modules.engine import Engine
from pyxc.runtime.modules.manifest import VERSION, Manifest, Type
from pyxc.runtime.modules.module import RESERVED
from pyxc.runtime.modules.specializations import specialization_for
from pyxc.runtime.targets import EXPORTED
from pyxc.settings import config, values_of


def export(
    model: Any,
    args: Any,
    kwargs: Any,
    shapes: Any,
    folder: Path,
    targets: Iterable[str],
    check: bool,
) -> None:
    values_of(config)
    names = aot.target_names(targets)
    writing.require_replaceable(folder)
    with warnings.catch_warnings():
        # PyTorch warns of its own use of a deprecated class.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        points, store = lower(model, args, kwargs, shapes)
    starts = comparison.starting_states(points, store)
    for name, point in points.items():
        comparison.try_sizes_of_one(name, point, starts[name])
    checkers = [comparison.Checker(name, point, starts[name]) for name, point in points.items()]
    with writing.drafting(folder) as draft:
        manifest = _write(draft, points, store, names)
        for build in manifest["programs"] if check else ():
            if choosing.obstacle(build) is None:
                engine, title = Engine(folder, manifest, build), choosing.title_of(build)
                for each in checkers:
                    each.check(engine, title)
        draft.commit(manifest)


def lower(
    model: Any, args: Any, kwargs: Any = None, shapes: Any = None
) -> tuple[dict[str, EntryPoint], tensors.Store]:
    traces = tracing.trace_all(_by_name(model, args, kwargs, shapes))
    store, refusals = tensors.Store(traces.values()), list[Refusal]()
    points = {name: Builder(each, store, refusals).build() for name, each in traces.items()}
    require_none(refusals)
    return {name: point for name, point in points.items() if point}, store


def _by_name(model: Any, *rest: Any) -> dict[str, tuple[Any, ...]]:
    if not isinstance(model, Mapping):
        return {"forward": (model, *rest)}
    if not model:
        raise ExportError("the dict of entry points is empty")
    for name in model:
        is_word = isinstance(name, str) and name.isascii() and name.isidentifier()
        if not is_word or name[0] == "_" or keyword.iskeyword(name) or name in RESERVED:
            raise ExportError(f"{name!r} cannot name an entry point, which becomes a method")
    for title, each in zip(("args", "kwargs", "dynamic_shapes"), rest, strict=True):
        if each and not (isinstance(each, Mapping) and each.keys() <= model.keys()):
            raise ExportError(f"{title} must be a dict by the entry points' names, {list(model)}")
    args, kwargs, shapes = (each or {} for each in rest)
    return {
        name: (each, args.get(name, ()), kwargs.get(name), shapes.get(name))
        for name, each in model.items()
    }


def _write(
    draft: writing.Draft, points: Mapping[str, EntryPoint], store: tensors.Store, targets: list[str]
) -> Manifest:
    # A GPU reads floats as they lie, so it would have to unpack them.
    floats = () if any(EXPORTED[name].api for name in targets) else (DType.f32, *HALVES)
    entries, graphs, arrays = weights.pack(points, store, floats)
    for name, entry in entries.items():
        inputs = [slot["name"] for slot in [*entry["weights"], *entry["inputs"]]]
        entry["ir"] = draft.add(name, "pxir", to_text(graphs[name], names=inputs).encode())
        portable = pipeline.portable_stablehlo(graphs[name])
        entry["stablehlo"] = draft.add(name, "mlir", portable.encode())
        if sizes := specialization_for(entry):
            entry["specialization"] = sizes
    state = [name for name, stored in store.by_name.items() if stored.is_state]
    arrays |= {name: tensors.array_of(store.by_name[name].tensor) for name in state}
    raw = {name: each.reshape(-1).view(np.uint8) for name, each in arrays.items()}
    # State that the archive lacks starts as zero bytes, which -0.0 is not.
    index = index_of({name: x for name, x in raw.items() if name not in state or x.any()})
    return Manifest(
        version=VERSION,
        made_with={package: versions.installed(package) for package in ("pyxc", "torch")},
        entries=entries,
        state={
            name: Type(dtype=arrays[name].dtype.name, shape=list(arrays[name].shape))
            for name in state
        },
        weights=draft.add("weights", "irpa", lambda path: index.create_archive_file(str(path))),
        programs=aot.add_programs(draft, entries, graphs, targets),
        files=draft.files,
    )
