"""The calls on processes that Windows lacks, each with what serves there instead."""

import contextlib
import os
import signal
from collections.abc import Callable

# Windows has no SIGKILL, and no status there says that a process was killed.
_KILLING_SIGNALS = [getattr(signal, name, None) for name in ("SIGKILL", "SIGTERM")]


def at_fork(**hooks: Callable[[], object]) -> None:
    """Like `os.register_at_fork`. A system that cannot fork needs no hooks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def was_killed(status: int) -> bool:
    return -status in _KILLING_SIGNALS


def kill_with_children(leader: int) -> None:
    """Kills a process that leads its own group, which may be this one, and all that it started."""
    if hasattr(os, "killpg"):
        # macOS refuses to signal a group whose members have all ended.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
        return
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(leader)
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()


def lower_priority(niceness: int) -> None:
    """Makes this process at least that nice, if the system has the notion."""
    if hasattr(os, "nice"):
        os.nice(max(0, niceness - os.nice(0)))
