"""`PYXC_DUMP_DIR`: saves each stage of a graph, and what `pyxc report` needs besides."""

import atexit
import contextlib
import linecache
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from pyxc.capture.core import callers
from pyxc.compiler import dump_notes
from pyxc.compiler.dump_notes import GraphNotes, ProgramNotes
from pyxc.ir import shape_env
from pyxc.ir.graph import Graph
from pyxc.ir.locations import SourceLine
from pyxc.ir.text import to_text
from pyxc.lower import pipeline
from pyxc.lower.codegen import origins
from pyxc.lower.extensions import PassFailed
from pyxc.runtime import cache
from pyxc.runtime.targets import TARGETS
from pyxc.settings import config
from pyxc.support import interrupts, stats
from pyxc.support.stats import GraphRecord

# The record of each graph that has a folder.
_saved: dict[Path, GraphRecord] = {}


class SavedProgram:
    def __init__(self, record: GraphRecord, folder: Path, notes: ProgramNotes) -> None:
        self._record, self._notes = record, notes
        # One graph may get several programs.
        self._stem = folder / str(len(list(folder.glob("*.recorded.pxir"))) + 1)

    def write(self, stage: str, text: str) -> None:
        Path(f"{self._stem}.{stage}").write_text(text, encoding="utf-8")

    def write_notes(self) -> None:
        dump_notes.write(self._stem.with_suffix(".json"), self._notes)

    def note_run(self, sizes: Mapping[str, int]) -> None:
        """For a graph that runs outside the device's cache, and is saved before it has sizes."""
        self._record.hits += 1
        if sizes and not self._notes.sizes:
            self._notes.sizes = dict(sizes)
            with _warning_on_failure():
                self.write_notes()


def save(
    record: GraphRecord,
    recorded: Graph,
    reason: str,
    env: shape_env.ShapeEnv | None = None,
    *,
    is_replayed: bool = False,
    target: str | None = None,
) -> SavedProgram:
    """Earlier stages are saved first, in case a later one fails."""
    from pyxc.lower.stablehlo import emit_located

    assert config.dump_dir is not None
    target, command = target or config.target, shlex.join(sys.argv)
    notes = ProgramNotes(command, record.line, reason, is_replayed, target, config.codegen)
    if env:
        notes.sizes, notes.typical_sizes = dict(env.example), dict(env.typical)
    lines = {SourceLine.parse(record.line), *(node.location for node in recorded.walk())}
    for file in sorted({each.file for each in lines if each}):
        if text := "".join(linecache.getlines(file)):
            notes.sources[file] = text
    # Several processes may share the folder.
    folder = config.dump_dir.absolute() / f"{os.getpid()}-graph{record.number}"
    saved = SavedProgram(record, folder, notes)
    # A user's broken pass is reported by the compile, which does not lose the step.
    with _warning_on_failure(), contextlib.suppress(PassFailed):
        folder.mkdir(parents=True, exist_ok=True)
        _saved[folder] = record
        saved.write("recorded.pxir", to_text(recorded))
        saved.write_notes()
        with shape_env.using(env):
            optimized = pipeline.optimize(recorded)
            saved.write("optimized.pxir", to_text(optimized))
            portable = pipeline.run_passes(optimized, pipeline.passes_for(None))
            saved.write("stablehlo.mlir", emit_located(portable))
            backend = pipeline.backends_for(target, TARGETS[target].local_variant().machine)[0]
            with origins.collecting() as kernels:
                saved.write("iree.mlir", pipeline.module_to_run(optimized, backend))
        notes.kernels = {name: list(map(str, sorted(each))) for name, each in kernels.items()}
        saved.write_notes()
    return saved


def save_segment(recorded: Graph) -> SavedProgram:
    """Saves a graph that `torch.compile` captured on CPU tensors."""
    state = "evaluated" if config.execution == "reference" else "compiled"
    record = GraphRecord(stats.next_graph_number(), len(recorded.nodes), callers.line(), state)
    reason = "torch.compile captured it, and TORCH_LOGS=recompiles says why"
    return save(record, recorded, reason, target="cpu")


@contextlib.contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        interrupts.pass_on(error)
        cache.warn_once(f"pyxc cannot save graphs in {config.dump_dir}: {error.strerror}")


@atexit.register
def _save_counts() -> None:
    for folder, record in list(_saved.items()):
        # A forked child inherits its parent's records, and a folder may have been removed.
        if folder.name.startswith(f"{os.getpid()}-"):
            with contextlib.suppress(OSError):
                dump_notes.write(folder / "graph.json", GraphNotes(record.hits, record.state))
