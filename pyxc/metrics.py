"""What pyxc has done since the process began, or since `reset`."""

from pyxc import tally

__all__ = ["counters", "report", "reset"]

_ALWAYS_PRESENT = (
    "compiles",
    "compile_retries",
    "cache_hits",
    "executions",
    "replays",
    "host_reads",
)


def counters() -> dict[str, int]:
    """Each counter by name. There is an `aten::<op>` one for each op that fell back to the CPU."""
    return dict.fromkeys(_ALWAYS_PRESENT, 0) | dict(sorted(tally.counts.items()))


def report() -> str:
    """The counters, and the time spent in each phase, as a table."""
    sections = {
        "Counters": {name: f"{count:,}" for name, count in counters().items()},
        "Seconds": {phase: f"{spent:.3f}" for phase, spent in tally.seconds.items()},
    }
    width = max(len(name) for rows in sections.values() for name in rows)
    lines = []
    for title, rows in sections.items():
        lines += [title] if rows else []
        lines += [f"  {name:<{width}} {value:>10}" for name, value in rows.items()]
    return "\n".join(lines)


def reset() -> None:
    """Sets every counter and time to zero."""
    tally.counts.clear()
    tally.seconds.clear()
