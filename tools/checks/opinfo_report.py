"""Writes the conformance sweep's verdicts as `docs/operators.md`."""

import math
import textwrap
from collections import Counter
from typing import NamedTuple

import torch

from tools.checks import opinfo_exceptions, opinfo_export
from tools.checks.opinfo import SWEEPS


class Result(NamedTuple):
    """A verdict, with the most samples that it may rest on, and how they were run."""

    state: str
    note: str
    samples: float
    execution: str


Results = dict[tuple[str, str], Result]

_METHOD = """\
# Operators

How pyxc does on PyTorch's own operator database, OpInfo, with torch {version} on x86-64 Linux.
Each row comes from this, with its own mode and sweep. `--samples N` limits each entry's samples.

```sh
PYXC_EXECUTION=compiled python -m tools.checks.conformance --sweep float32
```

Verdicts are kept in `build/conformance/`, and reused unless `--fresh` is given. `--write-docs`
rewrites this page from the sweeps that are complete there, and drops the others.

An entry is **native** if its samples agree with the CPU and nothing fell back, **fallback** if they
agree with the help of a CPU kernel, and **failing** otherwise. Samples enter as inputs. Where an
entry has more than the row's number, at least that many are taken, evenly spread. Shapes,
dtypes and strides must be equal, and values within OpInfo's tolerance for the entry. Random ops are
compared by distribution, and results that are not unique by reconstruction. The sweeps that are not
named for a dtype run in float32; `promoted` makes an input of every scalar that may become one.
The CPU's `matrix_exp` gives no finite result in half types, so there its float64 one is used.

The `symbolic` sweeps go through [`torch.compile`](compile.md) with `dynamic=True`, on CPU tensors,
and are compared with its `aot_eager` backend. An entry that PyTorch cannot capture as one graph
counts as a fallback. One that pyxc compiles only for fixed sizes counts as native.
"""

_EXPORT_METHOD = """\
## Exports with dynamic sizes

Of the {counted} float32 entries that [export](export.md) with fixed sizes and have a size to vary,
{passed} ({share:.1%}) also export with dynamic sizes and agree with the CPU at other sizes. This is
the sweep `export`, in {execution} mode with `--samples {samples}`.

Each axis of each tensor is `Dim.AUTO`, except those of size 0 or 1, which PyTorch cannot vary. The
module is loaded, and called at the example's sizes, with all sizes smaller, larger and doubled, and
with each larger alone. It must serve every such call that both the op and PyTorch's own trace of it
accept, so an entry whose size pyxc fixed is refused. If PyTorch fixes all of a sample's sizes, up
to six further samples are tried. In {partly} of the entries that pass, PyTorch fixes some sizes, as
a constant shape among the arguments does.

| Verdict | Meaning | Entries |
|---|---|---|"""

_EXPORT_STATES = {
    "dynamic": "Passes",
    "ordered": "Passes, but refuses calls that change the example's order of two sizes",
    "fixed by PyTorch": "Does not pass: PyTorch's trace leaves no size dynamic",
    "unvaried": "Does not pass: the op or PyTorch's trace took none of the other sizes",
    "refused by PyTorch": "Does not pass: `torch.export` raises",
    "refused": "Does not pass: pyxc refuses the export, or sizes that PyTorch's trace accepts",
    "failing": "Does not pass: a wrong result, or any other error",
    "without sizes": "Not counted: no sample has a tensor with a size above 1",
    "not exported": "Not counted: it does not export with fixed sizes either",
}


def _listed(names: list[str]) -> str:
    text = ", ".join(f"`{name}`" for name in sorted(names))
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def export_section(verdicts: Results) -> list[str]:
    results = {name: each for (name, of), each in verdicts.items() if of == opinfo_export.SWEEP}
    if not results:
        return []
    counted = [each for each in results.values() if each.state in opinfo_export.COUNTED]
    passed = [each for each in counted if each.state in ("dynamic", "ordered")]
    method = _EXPORT_METHOD.format(
        counted=len(counted),
        passed=len(passed),
        share=len(passed) / len(counted),
        execution=counted[0].execution,
        samples=min(each.samples for each in counted),
        partly=sum(each.note == opinfo_export.PARTLY for each in passed),
    )
    names = {of: [n for n, each in results.items() if each.state == of] for of in _EXPORT_STATES}
    lines = ["", method]
    lines += [f"| {of} | {meaning} | {len(names[of])} |" for of, meaning in _EXPORT_STATES.items()]
    for state in list(_EXPORT_STATES)[1:]:
        if names[state]:
            lines += ["", f"**{state}:**", _listed(names[state])]
    return lines


def page(verdicts: Results) -> str:
    sweeps = [sweep for sweep in SWEEPS if any(of == sweep for _, of in verdicts)]
    lines = [_METHOD.format(version=torch.__version__)]
    lines += ["| Sweep | Mode | Samples | Native | Fallback | Failing |", "|---" * 6 + "|"]
    for sweep in sweeps:
        results = [each for (_, of), each in verdicts.items() if of == sweep]
        states, fewest = Counter(e.state for e in results), min(e.samples for e in results)
        samples = "all" if fewest == math.inf or sweep == "errors" else fewest
        counts = (states[state] for state in ("native", "fallback", "failing"))
        lines.append(f"| {' | '.join(map(str, [sweep, results[0].execution, samples, *counts]))} |")

    def section(title: str, state: str, note: str | None = None, preface: str = "") -> None:
        chosen = [
            task
            for task, v in verdicts.items()
            if task[1] in sweeps and v.state == state and note in (None, v.note)
        ]
        if chosen:
            lines.extend(["", f"## {title}", *(["", preface] if preface else [])])
        for sweep in sweeps:
            if names := [name for name, of in chosen if of == sweep]:
                lines.extend(["", f"**{sweep}:**", _listed(names)])

    section("Failing", "failing")
    for name in sorted({name for (name, _), each in verdicts.items() if each.state == "failing"}):
        if diagnosis := opinfo_exceptions.DIAGNOSES.get(name):
            lines += ["", f"`{name}`:", diagnosis]
    section("Fallback", "fallback")
    section(
        "Rounded differently",
        "native",
        "rounding",
        "These miss the tolerance around the CPU's result, but are within it of the float64\n"
        "result, given twice the CPU's own largest error.",
    )
    if opinfo_exceptions.WIDER:
        lines += [
            "",
            "## Wider tolerances",
            "",
            "| Entry | Sweep | Tolerance | Reason |",
            "|---|---|---|---|",
        ]
        for (name, sweep), (tolerance, reason) in opinfo_exceptions.WIDER.items():
            lines.append(f"| `{name}` | {sweep} | {tolerance:g} | {reason} |")
    return "\n".join([*lines, *export_section(verdicts)]) + "\n"
