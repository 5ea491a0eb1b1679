"""The process under test. It serves many programs, and is started again if one kills it."""

import os
import pickle
import select
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tools.checks.strictness import no_compile_fallback
from tools.fuzz.doors import CONTROLS, DOORS
from tools.fuzz.programs import Program, Results


@dataclass(frozen=True)
class Failure:
    # An exception's type, "crash" or "timeout".
    kind: str
    message: str
    trace: str = ""


def attempt(program: Program, door: str, control: bool = False) -> Results | Failure:
    try:
        with warnings.catch_warnings(action="ignore"), no_compile_fallback():
            results = (CONTROLS if control else DOORS)[door](program)
        return {name: each.resolve_conj().resolve_neg().clone() for name, each in results.items()}
    except Exception as error:
        return Failure(type(error).__name__, str(error), traceback.format_exc())


class Worker:
    def __init__(self, variables: Mapping[str, str], timeout: float) -> None:
        self._variables = variables
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None

    def attempt(self, program: Program, door: str, control: bool = False) -> Results | Failure:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-m", "tools.fuzz.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env={**os.environ, **self._variables},
            # So that its compilers can be killed with it.
            process_group=0,
        )
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump((program, door, control), process.stdin)
            process.stdin.flush()
            if select.select([process.stdout], [], [], self._timeout)[0]:
                answer: Results | Failure | tuple[str, str, str] = pickle.load(process.stdout)
                if not isinstance(answer, tuple):
                    return answer
                return Failure(*answer)
            failure = Failure("timeout", f"no answer in {self._timeout:g} s")
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            failure = Failure("crash", f"the process ended with status {process.wait()}")
        self.close(patience=0)
        return failure

    def close(self, patience: float = 10) -> None:
        if process := self._process:
            self._process = None
            try:
                process.communicate(timeout=patience)
            except (subprocess.TimeoutExpired, ValueError):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _serve() -> None:
    # Whatever a driver prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        answer = attempt(*pickle.load(sys.stdin.buffer))
        # Here `Failure` belongs to `__main__`, where the parent would not find it.
        pickle.dump(answer if isinstance(answer, dict) else tuple(vars(answer).values()), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
