"""Checks pyxc on this machine's GPU and times it beside PyTorch, within a budget of time.

    python -m tools.checks.gpu.report [--minutes 8] [--output FOLDER] [--targets cuda] [PATTERN...]

It keeps `report.md` up to date as it goes, with what failed in `failures.log`. A pattern, such as
'*training*', picks rows of the report. What needs a missing driver or package is skipped.
"""

import argparse
import fnmatch
import signal
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from pyxc.runtime import threads
from tools.checks.gpu import tables
from tools.checks.gpu.pool import ROOT, Job, Pool
from tools.checks.gpu.tables import Verdict, verdict_of

GPUS = ["cuda", "vulkan"]
DEVICE_TESTS = ["keeps_tensors_on_the_gpu", "survives_a_full_memory", "takes_any_size", "trains"]
OPINFO, OPINFO_SHARES = "OpInfo in float32", 6
FUZZED_PROGRAMS = 10
# For ending the jobs that are left, and writing the report.
SPARE_SECONDS = 5


class Report:
    def __init__(self, options: argparse.Namespace, scratch: str) -> None:
        self._options, self._scratch, self._start = options, scratch, time.monotonic()
        deadline = self._start + options.minutes * 60 - SPARE_SECONDS
        self._pool = Pool(options.jobs, deadline, self._note)
        self._surveys = {each: self._job("survey", each, "survey") for each in options.targets}
        self._checks: defaultdict[str, dict[str, Job]] = defaultdict(dict)
        self._shares: defaultdict[str, list[Job]] = defaultdict(list)
        # Each workload's sides, of which eager is the first.
        self._timings: defaultdict[str, dict[str, Job]] = defaultdict(dict)

    def run(self) -> bool:
        """Whether something was checked, and nothing was wrong."""
        self._write("running")
        try:
            self._pool.run(self._surveys.values())
            found = {name: job.last("survey") or {} for name, job in self._surveys.items()}
            if targets := [name for name, facts in found.items() if "card" in facts]:
                self._pool.run(self._plan(targets, found[targets[0]]))
        finally:
            print(self._write("ended"))
        verdicts = [each for rows in self._verdicts() for r in rows.values() for each in r.values()]
        unknown = ("not started", "not finished", "not compared", "skipped")
        is_any_known = any(each.state not in unknown for each in verdicts)
        has_fault = any(e.is_fault for e in [*verdicts, *map(verdict_of, self._surveys.values())])
        return is_any_known and not has_fault

    def _job(
        self, row: str, target: str, *arguments: str, module: str = "tools.checks.gpu.jobs"
    ) -> Job:
        folder = tempfile.mkdtemp(dir=self._scratch)
        environment = {
            **dict.fromkeys(["TMPDIR", "PYXC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"], folder),
            "PYXC_TARGET": target,
            "PYXC_EXECUTION": "compiled",
            "PYXC_FALLBACK": "error",
            # The jobs fill the cores between them.
            "OMP_NUM_THREADS": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "2",
        }
        return Job(f"{row} on {target}", ["-m", module, *arguments], environment)

    def _is_wanted(self, row: str) -> bool:
        return any(fnmatch.fnmatchcase(row, each) for each in self._options.patterns or ["*"])

    def _plan(self, targets: list[str], facts: dict[str, Any]) -> list[Job]:
        """The jobs in their order. Most of OpInfo comes last, and takes the time that is left."""
        for target in targets:
            self._plan_checks(target, facts["cases"])
            for share in map(str, range(OPINFO_SHARES) if self._is_wanted(OPINFO) else ()):
                job = self._job(OPINFO, target, "operators", share, str(OPINFO_SHARES), "0")
                self._shares[target].append(job)
        place = "cuda" if facts["torch_card"] else "cpu"
        theirs = ["eager", "inductor"] if facts["torch_card"] else ["eager"]
        # The training steps are last in the list, and need nothing but PyTorch.
        for name in filter(self._is_wanted, reversed(facts["workloads"])):
            sides = [(side, place) for side in theirs] + [("pyxc", each) for each in targets]
            for side, target in sides:
                job = self._job(f"{name}, {side}", target, "benchmark", name, side, place)
                self._timings[name][f"{side} on {target}"] = job
        checks, timings = (_jobs_in(each) for each in (self._checks, self._timings))
        shares = [job for each in zip(*self._shares.values(), strict=True) for job in each]
        return [*shares[: len(targets)], *checks, *timings, *shares[len(targets) :]]

    def _plan_checks(self, target: str, cases: list[str]) -> None:
        def add(row: str, *arguments: str, **module: str) -> None:
            if self._is_wanted(row):
                self._checks[row][target] = self._job(row, target, *arguments, **module)

        for name in cases:
            add(f"{name}, recorded", "on_device", name)
            add(f"{name}, exported", "exported", name)
        for name in DEVICE_TESTS:
            add(name.replace("_", " "), target, name, module="tests.gpus.on_a_gpu")
        # What it finds is in the log. Minimizing is for a machine with more time.
        flags = [f"--target={target}", f"--count={FUZZED_PROGRAMS}", "--tries=0"]
        add("fuzzed programs", *flags, f"--output={self._scratch}/fuzz", module="tools.fuzz")

    def _note(self, job: Job) -> None:
        if job.status is not None:
            elapsed = time.monotonic() - self._start
            print(f"{elapsed:3.0f} s  {job.name}: {verdict_of(job)}", file=sys.stderr, flush=True)
        for target, jobs in self._shares.items():
            if job in jobs and job.status and job.events:
                *same, done = job.arguments[2:]
                begun = sum(each["event"] == "entry" for each in job.events)
                jobs.append(self._job(OPINFO, target, *same, str(int(done) + begun)))
                self._pool.waiting.appendleft(jobs[-1])
        self._write("running")

    def _verdicts(self) -> list[dict[str, dict[str, Verdict]]]:
        checks = {
            row: {target: verdict_of(job) for target, job in jobs.items()}
            for row, jobs in self._checks.items()
        }
        for target, jobs in self._shares.items():
            checks.setdefault(OPINFO, {})[target] = tables.summary_of(jobs)
            for name, verdict in tables.entries_of(jobs).items():
                if verdict.is_fault:
                    checks.setdefault(f"OpInfo's {name}", {})[target] = verdict
        timings = {}
        for name, jobs in self._timings.items():
            eager, *_ = jobs.values()
            timings[name] = {side: tables.timing_of(job, eager) for side, job in jobs.items()}
        return [checks, timings]

    def _machine(self) -> list[str]:
        lines, software = [], []
        for target, job in self._surveys.items():
            facts = job.last("survey") or {}
            lines.append(f"- {target}: {facts.get('card') or facts.get('lack') or verdict_of(job)}")
            if facts:
                known = (f"{name} {v or 'missing'}" for name, v in facts["software"].items())
                card = facts["torch_card"] or "none"
                software = [f"- {', '.join(known)}", f"- PyTorch's CUDA device: {card}"]
        return [
            *lines,
            *software,
            f"- {threads.cores()} cores, {self._options.jobs} jobs at a time",
        ]

    def _write(self, state: str) -> str:
        checks, timings = self._verdicts()
        parts = [
            "# pyxc on a GPU",
            f"{state.capitalize()}, at {time.monotonic() - self._start:.0f} s.",
        ]
        parts.append("\n".join(self._machine()))
        if checks:
            parts += ["## Checks", tables.table("Check", checks)]
        if timings:
            parts += ["## Times", _ABOUT_TIMES, tables.table("Workload", timings)]
        jobs = [*self._surveys.values(), *_jobs_in(self._checks), *_jobs_in(self._timings)]
        jobs += [job for each in self._shares.values() for job in each]
        failed = (job for job in jobs if verdict_of(job).state == "FAILED")
        logs = ["\n".join([f"== {job.name}", *job.log, ""]) for job in failed]
        text = "\n\n".join(parts) + "\n"
        _replace(self._options.output / "report.md", text)
        _replace(self._options.output / "failures.log", "\n".join(logs))
        return text


_ABOUT_TIMES = """\
The median step in float32, from inputs on the host to a result on the host, with all other jobs
paused. In brackets are the first three steps, compiles included, on a busy machine."""


def _jobs_in(rows: dict[str, dict[str, Job]]) -> list[Job]:
    return [job for row in rows.values() for job in row.values()]


def _replace(path: Path, text: str) -> None:
    """A run that is killed leaves a whole file."""
    draft = path.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="by default, all rows")
    parser.add_argument("--minutes", type=float, default=8, help="it ends within this long")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "gpu", metavar="FOLDER")
    parser.add_argument("--targets", nargs="+", choices=GPUS, default=GPUS)
    parser.add_argument("--jobs", type=int, default=threads.cores(), help="how many run at a time")
    options = parser.parse_intermixed_args(arguments)
    if options.jobs < 1 or not options.minutes * 60 > SPARE_SECONDS:
        parser.error(f"it needs at least one job, and more than {SPARE_SECONDS} s")
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return not Report(options, scratch).run()


if __name__ == "__main__":
    # The jobs are then ended too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    raise SystemExit(main())
