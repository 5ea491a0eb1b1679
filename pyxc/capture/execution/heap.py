"""Keeps the work of the device from burdening the process's heap."""

import ctypes
import gc
import sys

_RUNS_BETWEEN_TRIMS = 64
# A node, its operands, its scalars, a weak reference to its storage, and room for the model's own.
_OBJECTS_IN_NODE = 5
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class _Runs:
    since_first_replay = 0


def make_room_for(nodes: int) -> None:
    """Raises the cycle collector's threshold above the number of a step's objects.

    They all die at the flush. If they set off collections, they would grow old first, and a model's
    decoding would then spend a sixth of its time in full collections.
    """
    youngest, *older = gc.get_threshold()
    # Zero turns the collector off.
    if 0 < youngest < _OBJECTS_IN_NODE * nodes:
        gc.set_threshold(_OBJECTS_IN_NODE * nodes, *older)


def note_run(is_replay: bool) -> None:
    """Calls `malloc_trim` periodically, so that heap fragmentation from replays is not resident.

    With glibc, each small result that is kept, such as a loss, pins the space of a large temporary
    beside it, which PyTorch's aligned allocations then cannot reuse.
    """
    if is_replay or _Runs.since_first_replay:
        _Runs.since_first_replay += 1
        if _trim and _Runs.since_first_replay % _RUNS_BETWEEN_TRIMS == 0:
            _trim(0)
