"""Calls `malloc_trim` periodically, so that heap fragmentation from replays is not resident.

With glibc, each small result that is kept, such as a loss, pins the space of a large temporary
beside it, which PyTorch's aligned allocations then cannot reuse.
"""

import ctypes
import sys

_RUNS_BETWEEN_TRIMS = 64
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class _Runs:
    since_first_replay = 0


def note_run(is_replay: bool) -> None:
    if is_replay or _Runs.since_first_replay:
        _Runs.since_first_replay += 1
        if _trim and _Runs.since_first_replay % _RUNS_BETWEEN_TRIMS == 0:
            _trim(0)
