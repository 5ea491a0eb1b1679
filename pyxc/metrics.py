"""What pyxc has done since the process began, or since `reset`."""

from pyxc.support import stats

__all__ = ["counters", "report", "reset"]

_ALWAYS_PRESENT = (
    "compiles",
    "compile_retries",
    "cache_hits",
    "executions",
    "replays",
    "host_reads",
    "uploads",
    "downloads",
)
_PHASES = ("recording", "passes", "compiling", "loading", "running", "replaying", "transfers")
_MAX_ROWS = 40


def counters() -> dict[str, int]:
    """Each counter by name, since the process began or since `reset`.

    Returns:
        A new dict. It always has `compiles`, `compile_retries`, `cache_hits`, `executions`,
            `replays`, `host_reads`, `uploads` and `downloads`. Each op that fell back to the CPU
            adds a counter of its calls, such as `aten::linalg_eig`.
    """
    stats.Hooks.wait()
    return dict.fromkeys(_ALWAYS_PRESENT, 0) | dict(sorted(stats.counts.items()))


def report() -> str:
    """The counters, the time in each phase, each graph, and where the host had to step in.

    Returns:
        Text for people to read. Its wording may change, so programs should use `counters`.
    """
    sections = {
        "Counters": [(name, f"{count:,}", "") for name, count in counters().items()],
        "Seconds": [(phase, f"{stats.seconds.get(phase, 0):.3f}", "") for phase in _PHASES],
        "Graphs, by hits": [
            (f"graph {each.number}", f"{each.hits:,}", f"{each.state}, {each.ops} ops, {each.line}")
            for each in sorted(stats.graphs.values(), key=lambda each: -each.hits)
        ],
        "Fallbacks and host reads": [
            (name, f"{count:,}", line) for (name, line), count in stats.counts_by_line.most_common()
        ],
    }
    width = max(len(name) for rows in sections.values() for name, _, _ in rows)
    lines = []
    for title, rows in sections.items():
        lines += [title] if rows else []
        lines += [
            f"  {name:<{width}} {n:>10}  {more}".rstrip() for name, n, more in rows[:_MAX_ROWS]
        ]
        lines += [f"  and {len(rows) - _MAX_ROWS} more"] if len(rows) > _MAX_ROWS else []
    return "\n".join(lines)


def reset() -> None:
    """Sets every counter and time to zero. Compiled programs are kept."""
    stats.Hooks.wait()
    for record in list(stats.graphs.values()):
        record.hits = 0
    for table in (stats.counts, stats.seconds, stats.graphs, stats.counts_by_line):
        table.clear()
