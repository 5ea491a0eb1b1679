"""Kills the fine-tuning example, resumes it, and compares its losses with an unbroken run's.

    PYXC_EXECUTION=compiled python -m tools.checks.kill_check [the example's flags]

Dropout is on. Without `--model`, it downloads DistilBERT.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS, KILLED_AFTER = 14, 7


def _losses(
    folder: Path, flags: tuple[str, ...], killed_after: int | None = None
) -> dict[int, str]:
    command = [sys.executable, "-m", "examples.fine_tune", str(folder), f"--steps={STEPS}", *flags]
    root, losses = Path(__file__).parents[2], {}
    with subprocess.Popen(
        command, cwd=root, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            for line in run.stdout:
                if line.startswith("step"):
                    _, step, _, loss = line.split()
                    losses[int(step)] = loss
                if killed_after in losses:
                    break
            else:
                run.wait()
        finally:
            # The loader's worker dies too, as it would with the machine.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    if run.returncode != (-signal.SIGKILL if killed_after else 0):
        raise SystemExit(f"the example ended with status {run.returncode}")
    return losses


def losses_by_step(folder: Path, *flags: str) -> tuple[dict[int, str], dict[int, str]]:
    """Those of an unbroken run, and of one that was resumed."""
    unbroken = _losses(folder / "unbroken", flags)
    _losses(folder / "killed", flags, KILLED_AFTER)
    return unbroken, _losses(folder / "killed", flags)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        unbroken, resumed = losses_by_step(Path(folder), *sys.argv[1:])
    for step, loss in resumed.items():
        print(f"step {step}  unbroken {unbroken[step]}  resumed {loss}")
    is_same = min(resumed) > 1 and resumed.items() < unbroken.items()
    print("ok" if is_same else "WRONG")
    return int(not is_same)


if __name__ == "__main__":
    raise SystemExit(main())
