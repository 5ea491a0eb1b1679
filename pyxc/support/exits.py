"""Error reporting and exit statuses for the command-line tools."""

import os
import sys
from collections.abc import Callable

from pyxc.errors import PyxcError


def status_of(command: str, run: Callable[[], int], with_traceback: bool = False) -> int:
    """What `run` returns, or 1 after a line that says why it failed."""
    try:
        status = run()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python would report it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (PyxcError, OSError) as error:
        if with_traceback:
            raise
        print(f"{command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
