"""Turns the jobs of `tools.checks.gpu.report`, finished or not, into tables of Markdown."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from tools.checks.gpu.check import TOLERANCE, error_of
from tools.checks.gpu.pool import Job

# A machine may lack these. Any other missing module is a failure.
_OPTIONAL = re.compile(r"No module named '(pytest|hypothesis|expecttest|transformers|triton)'")


class Verdict(NamedTuple):
    state: str
    note: str = ""

    @property
    def is_fault(self) -> bool:
        return self.state in ("WRONG", "FAILED")

    def __str__(self) -> str:
        note = " ".join(self.note.replace("|", "/").split())[:200]
        return f"{self.state}: {note}" if note else self.state


def verdict_of(job: Job) -> Verdict:
    if job.status is None:
        return Verdict("not finished" if job.has_started else "not started")
    last_line = job.log[-1] if job.log else ""
    if job.status and (missing := _OPTIONAL.search(last_line)):
        return Verdict("skipped", f"no {missing[1]}")
    if job.status:
        return Verdict("FAILED", f"status {job.status}, {last_line}")
    given = job.last("verdict")
    return Verdict(given["state"], given["note"]) if given else Verdict("ok")


def timing_of(job: Job, eager: Job) -> Verdict:
    """A time counts only with results that agree with eager's."""
    verdict, timed = verdict_of(job), job.last("timed")
    if verdict.is_fault or not timed:
        return verdict
    ours, theirs = job.last("ready"), eager.last("ready")
    time = f"{timed['milliseconds']:.2f} ms ({ours['warm_up']:.0f} s)"
    if theirs is None:
        return Verdict("not compared", time)
    pairs = zip(ours["samples"], theirs["samples"], strict=True)
    error = float(np.max([error_of(np.array(got), np.array(wanted)) for got, wanted in pairs]))
    return Verdict(time) if error <= TOLERANCE else Verdict("WRONG", f"off by {error:.1e}; {time}")


def entries_of(jobs: list[Job]) -> dict[str, Verdict]:
    """The OpInfo entries that have a verdict. One that ended its process has failed."""
    verdicts = {}
    for job in jobs:
        for event in job.events:
            if event["event"] == "entry":
                name = event["name"]
            else:
                state = "FAILED" if event["state"] == "failing" else event["state"]
                verdicts[name] = Verdict(state, event["note"])
        if job.status and job.events and job.events[-1]["event"] == "entry":
            verdicts[name] = verdict_of(job)
    return verdicts


def summary_of(jobs: list[Job]) -> Verdict:
    """Of the jobs that share OpInfo's entries on one target."""
    verdicts, begun = entries_of(jobs), [each for job in jobs if (each := job.last("entry"))]
    broken = [each for job in jobs if not job.events and (each := verdict_of(job)).is_fault]
    if broken or not begun:
        return [*broken, verdict_of(jobs[0])][0]
    counts = Counter(each.state for each in verdicts.values())
    parts = [f"{counts[state]} {state.lower()}" for state in ("native", "fallback", "FAILED")]
    note = f"{len(verdicts)} of {begun[0]['total']} checked: {', '.join(parts)}"
    return Verdict("FAILED" if counts["FAILED"] else "ok" if verdicts else "not finished", note)


def table(corner: str, rows: dict[str, dict[str, object]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[corner, *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *(row.get(each, "") for each in columns)] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
