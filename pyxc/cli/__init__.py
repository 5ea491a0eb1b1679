"""The `pyxc` command."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyxc
from pyxc.cli import caches, doctor, launch, modules, profile, report, run
from pyxc.support.exits import status_of


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    action, then = options.pop("run"), options.pop("then")
    # What follows an action is not pyxc's, so its errors are left as they are.
    return status_of("pyxc", lambda: int(action(**options))) or int(then())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pyxc",
        description="Launches scripts, works with modules, and looks after an installation.",
    )
    parser.add_argument("--version", action="version", version=f"pyxc {pyxc.__version__}")
    parser.set_defaults(then=lambda: 0)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    inspect, running, rebuild, bundle = (
        _add(commands, each.__name__, each)
        for each in (modules.inspect, run.run, modules.rebuild, modules.bundle)
    )
    for command in (inspect, running, rebuild, bundle):
        command.add_argument("module", type=Path, help="a folder that pyxc.export wrote")
    for side in ("input", "output"):
        running.add_argument(
            f"--{side}",
            dest=f"{side}s",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help=f"a .npy file; once for each {side} tensor",
        )
    running.add_argument("--entry", help="the entry point, if there are several")
    running.add_argument("--target", help="by default, the first that runs here")
    running.add_argument("--seed", type=int, help="for a model that draws random numbers")
    running.add_argument("--benchmark", action="store_true", help="time repeated calls")
    rebuild.add_argument(
        "--target", action="append", default=[], help="a further target to build for"
    )
    bundle.add_argument("--for", dest="host", required=True, choices=["c", "wasm"])
    bundle.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    bundle.add_argument("--name", default="model", help="the prefix of its files and C symbols")
    bundle.add_argument("--target", help="for C, cpu-x86_64 or cpu-aarch64; by default, cpu")
    launching = _add(commands, "launch", launch.prepare)
    launching.set_defaults(then=launch.run)
    launching.add_argument("--target", help="cpu, vulkan or cuda; by default, PYXC_TARGET")
    launching.add_argument("script", type=Path)
    launching.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    _add(commands, "doctor", doctor.run)
    cache = commands.add_parser("cache", help="Shows or empties the compile cache.")
    actions = cache.add_subparsers(required=True, metavar="ACTION")
    for action in (caches.info, caches.clear):
        _add(actions, action.__name__, action)
    for timed in (_add(commands, "profile", profile.run), _add(commands, "tune", profile.tune)):
        timed.add_argument("file", help="a .pxir file, such as PYXC_DUMP_DIR saves")
    reporting = _add(commands, "report", report.run)
    reporting.add_argument("folder", type=Path, metavar="DUMP_DIR", help="a run's PYXC_DUMP_DIR")
    reporting.add_argument("-o", "--output", type=Path, default=Path("report.html"), metavar="FILE")
    reporting.add_argument(
        "--no-times", dest="times", action="store_false", help="do not compile and time the graphs"
    )
    return parser


def _add(commands: Any, name: str, action: Callable[..., int]) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name, help=action.__doc__, description=action.__doc__
    )
    command.set_defaults(run=action)
    return command
