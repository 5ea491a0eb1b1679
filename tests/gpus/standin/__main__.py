"""Runs a command with the stand-in as its CUDA driver. It fails if the stand-in reports anything.

python -m tests.gpus.standin COMMAND [ARGUMENT...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.gpus.standin import building


def main(command: list[str]) -> int:
    if not command or command[0].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        reports = Path(os.environ.get("CUDA_STANDIN_REPORTS") or Path(folder, "reports"))
        reports.write_text("")
        status = subprocess.call(command, env=os.environ | building.environment(reports))
        if count := len(reports.read_text().splitlines()):
            print(f"reports from the stand-in: {count}", file=sys.stderr)
    # As a shell gives a signal's number.
    return 128 - status if status < 0 else status or int(count > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
