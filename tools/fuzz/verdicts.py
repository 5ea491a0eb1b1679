"""What came of a program at one door."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tools.fuzz.comparison import Reference
from tools.fuzz.doors import CONTROLS
from tools.fuzz.programs import Program, Results, merge, tagged
from tools.fuzz.worker import Failure

Attempt = Callable[[Program, str, bool], Results | Failure]

# The messages of the limits that the manual states. Any other refusal is an error.
_DOCUMENTED = re.compile(r"it computes in \w+, and the GPU lacks")


@dataclass(frozen=True)
class Verdict:
    # "ok", "refused", "pytorch", "difference" or "error".
    kind: str
    message: str = ""
    # The result that differs, or the kind of error.
    subject: str = ""
    trace: str = ""

    @property
    def is_fault(self) -> bool:
        return self.kind in ("difference", "error")


@lru_cache(maxsize=32)
def reference(program: Program) -> Reference:
    with warnings.catch_warnings(action="ignore"):
        return Reference(program)


def _verdict(program: Program, answer: Results | Failure) -> Verdict:
    if isinstance(answer, Failure):
        kind = "refused" if _DOCUMENTED.search(answer.message) else "error"
        return Verdict(kind, f"{answer.kind}: {answer.message}", answer.kind, answer.trace)
    if missing := sorted({*program.inputs, *program.outputs} - set(answer)):
        return Verdict("difference", f"{missing[0]} is missing", missing[0])
    if difference := reference(program).difference(answer):
        return Verdict("difference", " ".join(difference), difference[0])
    return Verdict("ok")


def judge(program: Program, door: str, attempt: Attempt) -> Verdict:
    verdict = _verdict(program, attempt(program, door, False))
    if verdict.is_fault and door in CONTROLS:
        control = _verdict(program, attempt(program, door, True))
        if control.kind == verdict.kind:
            return Verdict("pytorch", control.message)
    return verdict


def judge_together(programs: Sequence[Program], door: str, attempt: Attempt) -> list[bool]:
    """Which programs pass when all are one graph."""
    answer = attempt(merge(programs), door, False)
    if isinstance(answer, Failure):
        return [False] * len(programs)
    passed = []
    for number, program in enumerate(programs):
        names = {name: tagged(name, number) for name in reference(program).eager}
        own = {name: answer[merged] for name, merged in names.items() if merged in answer}
        passed.append(_verdict(program, own).kind == "ok")
    return passed
