"""The tables of `--timing`, `--pass-statistics`, `--print-op-stats` and `--list-passes`."""

import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pyxc.ir.graph import Graph
from pyxc.lower import pipeline, targets
from pyxc.opt import registry


class Stopwatch:
    def __init__(self) -> None:
        self._laps: list[tuple[str, float]] = []

    @contextmanager
    def lap(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._laps.append((name, time.perf_counter() - start))

    def report(self) -> str:
        total = sum(seconds for _, seconds in self._laps)
        laps = [*self._laps, ("total", total)]
        rows = [(name, f"{seconds:9.4f} s {seconds / (total or 1):6.1%}") for name, seconds in laps]
        return _table("Timing", rows)


class PassRecord(NamedTuple):
    name: str
    ops_before: int
    ops_after: int
    hits: Counter[str]


def pass_statistics(records: Iterable[PassRecord]) -> str:
    rows = []
    for name, before, after, hits in records:
        rows.append((name, f"{before} -> {after} ops"))
        rows += [(f"  {rule.lstrip('_')}", str(count)) for rule, count in hits.most_common()]
    return _table("Pass statistics", rows)


def op_statistics(graph: Graph) -> str:
    counts = Counter(node.op.name for node in graph.walk())
    rows = [*sorted(counts.items()), ("total", counts.total())]
    return _table("Op statistics", [(name, str(count)) for name, count in rows])


def pass_list() -> str:
    tables = []
    for heading, members in registry.groups().items():
        flags = [", ".join(f"--{name}" for name in registry.spellings_of(each)) for each in members]
        summaries = map(registry.summary_of, members)
        tables.append(_table(heading, list(zip(flags, summaries, strict=True))))
    pipelines = {f"--target={name}": pipeline.passes_for(name) for name in targets.KERNELS}
    for flag, passes in {"-O": pipeline.optimization_passes(), **pipelines}.items():
        names = ", ".join(map(registry.name_of, passes))
        filled = textwrap.fill(names, 96, break_on_hyphens=False)
        tables.append(f"{flag} runs\n{textwrap.indent(filled, '  ')}")
    return "\n\n".join(tables)


def _table(heading: str, rows: Sequence[tuple[str, str]]) -> str:
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([heading, *(f"  {name:<{width}}  {value}" for name, value in rows)])
