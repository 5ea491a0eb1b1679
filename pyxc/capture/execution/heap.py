"""Keeps the work of the device from burdening the process's heap."""

import ctypes
import gc
import sys

_RUNS_BETWEEN_TRIMS = 64
# A node, its operands, and a weak reference to its storage.
_OBJECTS_IN_NODE = 3
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class _Runs:
    since_first_replay = 0
    most_nodes = 0


def make_room_for(nodes: int) -> None:
    """Raises the cycle collector's threshold by the objects of the largest step so far.

    They all die at the flush. If they set off collections, they would grow old first, and a model's
    decoding would then spend a sixth of its time in full collections.
    """
    if nodes > _Runs.most_nodes:
        youngest, *older = gc.get_threshold()
        more, _Runs.most_nodes = _OBJECTS_IN_NODE * (nodes - _Runs.most_nodes), nodes
        # Zero turns the collector off.
        gc.set_threshold(youngest and youngest + more, *older)


def note_run(is_replay: bool) -> None:
    """Calls `malloc_trim` periodically, so that heap fragmentation from replays is not resident.

    With glibc, each small result that is kept, such as a loss, pins the space of a large temporary
    beside it, which PyTorch's aligned allocations then cannot reuse.
    """
    if is_replay or _Runs.since_first_replay:
        _Runs.since_first_replay += 1
        if _trim and _Runs.since_first_replay % _RUNS_BETWEEN_TRIMS == 0:
            _trim(0)
