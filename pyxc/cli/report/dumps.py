"""Reads a `PYXC_DUMP_DIR`. A file that is missing or damaged becomes a remark on its program."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pyxc.compiler import dump_notes
from pyxc.compiler.dump_notes import GraphNotes, Notes, ProgramNotes
from pyxc.compiler.profiling import KernelProfile
from pyxc.errors import PyxcError

# Each stage's title, by the end of its file's name.
STAGES = {
    "recorded.pxir": "Recorded",
    "optimized.pxir": "Optimized",
    "stablehlo.mlir": "StableHLO",
    "iree.mlir": "IREE",
}
_FOLDER = re.compile(r"(\d+)-graph(\d+)")
_FILE = re.compile(rf"(\d+)\.(?:{'|'.join(map(re.escape, STAGES))})")


@dataclass
class Program:
    number: int
    notes: ProgramNotes
    # The files that are there.
    stages: dict[str, Path]
    remarks: list[str]
    # None unless it was timed.
    kernels: list[KernelProfile] | None = None

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.kernels or ())


@dataclass
class DumpedGraph:
    process: int
    number: int
    notes: GraphNotes
    programs: list[Program] = field(default_factory=list)


def read(folder: Path) -> list[DumpedGraph]:
    """It takes one graph's own folder too."""
    if not folder.is_dir():
        raise PyxcError(f"there is no folder {folder}")
    named = ((each, _FOLDER.fullmatch(each.name)) for each in (folder.resolve(), *folder.iterdir()))
    graphs = [_graph(each, int(x[1]), int(x[2])) for each, x in named if x and each.is_dir()]
    if not (graphs := [each for each in graphs if each.programs]):
        raise PyxcError(f"{folder} holds no graphs; run a script with PYXC_DUMP_DIR={folder} first")
    return sorted(graphs, key=lambda each: (each.process, each.number))


def _graph(folder: Path, process: int, number: int) -> DumpedGraph:
    shared: list[str] = []
    graph = DumpedGraph(process, number, _notes(folder / "graph.json", GraphNotes, shared))
    found = {int(x[1]) for each in folder.iterdir() if (x := _FILE.fullmatch(each.name))}
    for program in sorted(found):
        remarks = shared.copy()
        notes = _notes(folder / f"{program}.json", ProgramNotes, remarks)
        paths = {stage: folder / f"{program}.{stage}" for stage in STAGES}
        stages = {stage: path for stage, path in paths.items() if path.is_file()}
        if missing := [path.name for stage, path in paths.items() if stage not in stages]:
            remarks.append(
                f"{folder.name} lacks {', '.join(missing)}. A stage may have failed, or the "
                "process may have ended first."
            )
        graph.programs.append(Program(program, notes, stages, remarks))
    return graph


def _notes(path: Path, kind: type[Notes], remarks: list[str]) -> Notes:
    try:
        return dump_notes.read(path, kind)
    except PyxcError as error:
        remarks.append(f"pyxc {error}.")
        return kind()
