"""How the commands end when they cannot finish."""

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
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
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
