"""Fills the page's template."""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

import pyxc
from pyxc.cli.profile import short_name, sizes_text
from pyxc.cli.report import listings
from pyxc.cli.report.dumps import STAGES, DumpedGraph, Program
from pyxc.ir.locations import SourceLine


class _Section(NamedTuple):
    """`data` is for the page's script."""

    id: str
    graph: DumpedGraph
    program: Program
    stages: list[str]
    # How the script names each kernel's lines.
    keys: dict[SourceLine, str]
    data: str


def render(folder: Path, graphs: Sequence[DumpedGraph]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"short": short_name, "sizes": sizes_text}
    return environment.get_template("page.html").render(
        name=folder.resolve().name,
        version=pyxc.__version__,
        graphs=graphs,
        sections=[_section(graph, program) for graph in graphs for program in graph.programs],
    )


def _section(graph: DumpedGraph, program: Program) -> _Section:
    stages: dict[str, list[listings.Row]] = {}
    for stage, path in program.stages.items():
        try:
            stages[STAGES[stage]] = list(listings.rows_of(path, program.notes.kernels))
        except OSError as error:
            program.remarks.append(f"pyxc cannot read {path}: {error.strerror}.")
    kernels = program.kernels or []
    uses = Counter(line for rows in stages.values() for row in rows for line in row.lines)
    uses.update(line for kernel in kernels for line in kernel.lines)
    uses.update(filter(None, [SourceLine.parse(program.notes.line)]))
    files = list(dict.fromkeys(line.file for line, _ in uses.most_common()))
    keys = {line: f"{files.index(line.file)}:{line.line}" for line in uses}

    def named(lines: Iterable[SourceLine]) -> str:
        return " ".join(map(keys.__getitem__, lines))

    shares = dict.fromkeys(keys.values(), 0.0)
    for kernel in kernels:
        for line in kernel.lines:
            shares[keys[line]] += kernel.seconds / program.seconds
    data = {
        "stages": {
            name: [(row.text, named(row.lines)) for row in rows] for name, rows in stages.items()
        },
        "sources": [each._asdict() for each in listings.sources_of(files, program.notes.sources)],
        "shares": shares,
    }
    id_ = f"p{graph.process}-g{graph.number}-{program.number}"
    return _Section(id_, graph, program, list(stages), keys, _packed(data))


def _packed(data: Any) -> str:
    """A training step has many megabytes of IR, which shrink tenfold."""
    return base64.b64encode(gzip.compress(json.dumps(data).encode(), 6, mtime=0)).decode()
