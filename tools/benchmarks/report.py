"""The benchmark's tables and its chart. `results` holds each side's measurements, by workload."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tools.benchmarks.workloads import EVERY_WORKLOAD

Results = dict[str, dict[str, dict[str, Any]]]

TITLES = {
    "inductor": "Inductor",
    "onnx_runtime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "on_device": "pyxc, compile",
    "on_cpu_tensors": "pyxc, compile, CPU tensors",
    "lazy": "pyxc, device alone",
    "jit": "pyxc.jit",
}
PEERS = ("eager", "inductor", "onnx_runtime", "openvino")
_GREYS, _HUES = ["#5f5f5f", "#969696", "#c9c9c9"], ["#0b5cad", "#5aa0e0", "#e08a1e", "#a85a00"]
COLOURS = dict(zip(TITLES, _GREYS + _HUES, strict=True))


def ratios(sides: dict[str, dict[str, Any]], side: str, against: str = "eager") -> list[float]:
    return [a / b for a, b in zip(sides[against]["rounds"], sides[side]["rounds"], strict=True)]


def speed_up(sides: dict[str, dict[str, Any]], side: str) -> str:
    low, median, high = statistics.quantiles(ratios(sides, side), n=4)
    return f"{median:.2f} ±{(high - low) / 2:.2f}"


def mean_speed_up(results: Results, side: str, against: str) -> float | None:
    shared = [sides for sides in results.values() if {side, against} <= sides.keys()]
    medians = [statistics.median(ratios(sides, side, against)) for sides in shared]
    return statistics.geometric_mean(medians) if medians else None


def against_best_peer(sides: dict[str, dict[str, Any]]) -> float:
    """`torch.compile` on the device, or `pyxc.jit` where it runs, against the fastest peer."""
    ours = "jit" if "jit" in sides else "on_device"
    return min(statistics.median(ratios(sides, ours, peer)) for peer in PEERS if peer in sides)


def _present(results: Results) -> list[str]:
    return [side for side in TITLES if any(side in sides for sides in results.values())]


def print_table(heading: list[str], rows: Iterable[list[str]]) -> None:
    for cells in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def _print_speeds(results: Results, shown: list[str]) -> None:
    heading, rows = ["Speed-up", "Eager, ms", *(TITLES[side] for side in shown)], []
    for name, sides in results.items():
        eager = f"{statistics.median(sides['eager']['rounds']) * 1e3:.1f}"
        cells = [speed_up(sides, side) if side in sides else "" for side in shown]
        rows.append([EVERY_WORKLOAD[name].title, eager, *cells])
    means = (f"{mean_speed_up(results, side, 'eager'):.2f}" for side in shown)
    rows.append(["Geometric mean", "", *means])
    if "on_device" in shown:
        heading.append("pyxc against the best peer")
        leads = list(map(against_best_peer, results.values()))
        for row, lead in zip(rows, [*leads, statistics.geometric_mean(leads)], strict=True):
            row.append(f"{lead:.2f}")
    print_table(heading, rows)


def print_tables(results: Results, peak_flops: float) -> None:
    shown = _present(results)
    _print_speeds(results, shown)

    def costs(name: str, sides: dict[str, dict[str, Any]]) -> list[str]:
        cells = [EVERY_WORKLOAD[name].title]
        for side in compilers:
            cells.append(f"{sides[side]['first_call']:.1f}")
        cells.append(f"{sides['eager']['weight_bytes'] / 2**20:.0f}")
        return cells + [
            f"{sides[side]['peak_bytes'] / 2**20:.0f}" for side in ("eager", *compilers)
        ]

    # The others compile before their first call, or lack some rows.
    compilers = [side for side in shown if side not in ("onnx_runtime", "openvino", "jit")]
    titles = [TITLES[side] for side in compilers]
    heading = ["First call and peak memory", *(f"{each}, s" for each in titles), "Weights, MB"]
    heading += [f"{each}, MB" for each in ("Eager", *titles)]
    print_table(heading, (costs(*each) for each in results.items()))

    def rates(name: str, sides: dict[str, dict[str, Any]]) -> list[str]:
        flops = sides["eager"]["flops"]
        speeds = [flops / statistics.median(sides[side]["rounds"]) for side in rated]
        cells = [f"{each / 1e9:.0f} ({each / peak_flops:.0%})" for each in speeds]
        return [EVERY_WORKLOAD[name].title, f"{flops / 1e9:.2f}", *cells]

    rated = ["eager", *(side for side in ("inductor", "on_device") if side in shown)]
    heading = [f"GFLOP/s, of a peak of {peak_flops / 1e9:.0f}", "GFLOP"]
    heading += [TITLES.get(side, "Eager") for side in rated]
    print_table(heading, (rates(*each) for each in results.items()))


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    shown = _present(results)
    figure = Figure(figsize=(8, 1 + 0.75 * len(results)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(shown)
    for at, side in enumerate(shown):
        rows = [(row, sides) for row, sides in enumerate(results.values()) if side in sides]
        places = [row - 0.4 + (at + 0.5) * height for row, _ in rows]
        speeds = [statistics.median(ratios(sides, side)) for _, sides in rows]
        axes.barh(places, speeds, height, label=TITLES[side], color=COLOURS[side])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(
        range(len(results)), [EVERY_WORKLOAD[name].title.split(":")[0] for name in results]
    )
    axes.invert_yaxis()
    axes.set_xlabel("Speed against PyTorch eager")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pyxc"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
