"""Takes programs through the doors, and keeps a log and a script for each fault."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent

from tools.fuzz.minimizing import minimize
from tools.fuzz.programs import Program, merge
from tools.fuzz.verdicts import Attempt, Verdict, judge, judge_together


class Sweep:
    def __init__(self, attempt: Attempt, folder: Path, tries: int) -> None:
        self._attempt = attempt
        self._folder = folder
        self._tries = tries
        self.counts: dict[str, Counter[str]] = {}
        self.scripts: list[Path] = []
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, programs: Mapping[str, Program], door: str) -> None:
        """All as one graph first, and then alone if they did not pass."""
        passed = [False]
        if len(programs) > 1:
            passed = judge_together(list(programs.values()), door, self._attempt)
        verdicts = {
            name: Verdict("ok") if is_ok else judge(program, door, self._attempt)
            for (name, program), is_ok in zip(programs.items(), passed, strict=True)
        }
        for name, verdict in verdicts.items():
            self._record(name, programs[name], door, verdict)
        if not all(passed) and all(each.kind == "ok" for each in verdicts.values()):
            self._explain_batch(programs, door)

    def _explain_batch(self, programs: Mapping[str, Program], door: str) -> None:
        """A fault that needs several programs, or that does not recur, is a fault all the same."""
        if len(programs) > 1:
            whole = merge(list(programs.values()))
            verdict = judge(whole, door, self._attempt)
            if verdict.kind == "ok":
                verdict = Verdict("error", "it failed once, and then passed", "unsteady")
            self._record("+".join(programs), whole, door, verdict)

    def _record(self, name: str, program: Program, door: str, verdict: Verdict) -> None:
        self.counts.setdefault(door, Counter())[verdict.kind] += 1
        entry = {"program": name, "door": door, "verdict": verdict.kind, "why": verdict.message}
        with (self._folder / "log.jsonl").open("a") as log:
            print(json.dumps(entry), file=log)
        if not verdict.is_fault:
            return
        path = self._folder / f"{door}_{name}.py"
        self.scripts.append(path)
        # Saved first, in case the sweep is stopped while it minimizes.
        _save(path, program, verdict)
        if verdict.subject not in ("timeout", "unsteady"):
            program, verdict = minimize(
                program, verdict, lambda each: judge(each, door, self._attempt), self._tries
            )
            _save(path, program, verdict)
        print(f"{path}: {verdict.message.splitlines()[0]}", flush=True)


def _save(path: Path, program: Program, verdict: Verdict) -> None:
    comment = indent(verdict.trace or verdict.message, "# ", lambda line: True).rstrip()
    path.write_text(f"{comment}\n{program.script()}")
