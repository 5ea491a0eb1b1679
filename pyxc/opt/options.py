"""The command line of `pyxc-opt`."""

import argparse
import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from pyxc import versions
from pyxc.errors import PyxcError, SettingError
from pyxc.ir.rewrite import Pass
from pyxc.lower import machines, pipeline, targets
from pyxc.opt import registry
from pyxc.opt.plugins import load_plugin
from pyxc.settings import config


class Step(NamedTuple):
    """One flag's passes. `is_optimization` marks `-O`. Those of a `target` are chosen later."""

    passes: tuple[Pass, ...]
    is_optimization: bool = False
    target: str | None = None


def _optimization() -> Step:
    return Step(pipeline.optimization_passes(), is_optimization=True)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with `passes` in the order in which they run and the `backend` to emit for."""
    plugins = _plugin_parser()
    for name in plugins.parse_known_args(arguments)[0].load_plugin:
        load_plugin(name)
    try:
        parser = _parser(plugins)
    except argparse.ArgumentError as error:
        raise PyxcError(f"a plugin's pass needs another name: {error.message}") from None
    options = parser.parse_args(arguments)
    try:
        _plan_passes(options, parser)
    except SettingError as error:
        parser.error(str(error))
    return options


def _plan_passes(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    steps: list[Step] = options.steps or []
    chosen = [step.target for step in steps if step.target]
    if len(chosen) > 1:
        parser.error("--target may be given only once")
    if options.emit == "vmfb" and options.split_input_file:
        parser.error("--emit=vmfb writes one program, so it cannot go with --split-input-file")
    # Emission needs the rest of the device's pipeline, whatever the flags have left out.
    if options.emit not in ("ir", "dot"):
        if not any(step.is_optimization for step in steps):
            first_rewrite = next((at for at, step in enumerate(steps) if step.target), len(steps))
            steps.insert(first_rewrite, _optimization())
        if options.emit == "stablehlo" and not chosen:
            steps.append(Step(pipeline.passes_for(None)))
        elif not chosen:
            chosen = ["cpu" if options.emit == "loops" else config.target]
            steps.append(Step((), target=chosen[0]))
    if options.emit == "stablehlo" and chosen != ["cpu"]:
        # A GPU has no rewrites of StableHLO, so it gets the portable ones.
        chosen = []
    backend = options.backend = (
        pipeline.backends_for(chosen[0], options.machine)[0] if chosen else None
    )
    if backend and backend.machine and backend.machine.target != backend.target:
        parser.error(f"{options.machine} is not a machine description for {backend.target}")
    has_kernels = backend and backend.machine
    if options.emit == "stablehlo" and has_kernels:
        parser.error("the CPU's kernels have no portable form: drop --target, or use --emit=iree")
    if options.emit == "loops" and not has_kernels:
        parser.error("plain StableHLO has no loops: use --target=cpu, without PYXC_CODEGEN")
    for_target = pipeline.passes_for(backend)
    options.passes = [
        each for step in steps for each in (for_target if step.target else step.passes)
    ]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: -"):
            message += _suggestion(re.split("[ =]", message)[2], list(self._option_string_actions))
        self.exit(2, f"{self.prog}: error: {message}\n")


def _plugin_parser() -> argparse.ArgumentParser:
    """It goes first, since plugins add flags to the other."""
    parser = _Parser(prog="pyxc-opt", add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--load-plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="import a module or a .py file that uses pyxc.extend",
    )
    return parser


def _parser(plugins: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="pyxc-opt",
        parents=[plugins],
        usage="%(prog)s [options] [passes] [file]",
        description="Reads pyxc IR, runs passes in the order given, and prints the result.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("file", nargs="?", default="-", help="a .pxir file; by default, standard input")
    add("-o", dest="output", default="-", metavar="FILE", help="write here, and only on success")
    add(
        "--emit",
        choices=["ir", "stablehlo", "loops", "iree", "vmfb", "dot"],
        default="ir",
        help="the output",
    )
    add("--version", action="version", version=f"pyxc-opt {versions.installed('pyxc')}")
    add("--list-passes", action="store_true", help="list the passes and pipelines, and stop")

    add = parser.add_argument_group("pipelines").add_argument
    defaults = " or ".join(each.name for each in machines.DEFAULTS.values())
    add("-O", dest="steps", action="append_const", const=_optimization(), help="lower and optimize")
    for flag, read, metavar, help_ in [
        ("--target", _target_step, "NAME", f"rewrite for {' or '.join(targets.KERNELS)}"),
        ("--pass-pipeline", _pipeline_step, "A,B", "run the passes named"),
    ]:
        add(flag, dest="steps", action="append", type=read, metavar=metavar, help=help_)
    add(
        "--machine",
        choices=list(machines.MACHINES),
        default="",
        help=f"the target's machine description; by default, {defaults}",
    )

    add = parser.add_argument_group("testing").add_argument
    for name, help_ in [
        ("verify-each", "verify after every pass, not only after the last"),
        ("check", "evaluate on random inputs, and name the first pass that changes the result"),
        ("split-input-file", "treat the parts between '// -----' lines as separate inputs"),
        ("verify-diagnostics", "succeed if the errors are those of the expected-error comments"),
        ("traceback", "show where in pyxc an error was raised, to debug a pass"),
    ]:
        add(f"--{name}", action="store_true", help=help_)
    add("--seed", type=_seed, default=0, metavar="N", help="the seed of --check's inputs")

    add = parser.add_argument_group("reports, each also spelled --mlir-...").add_argument

    def report(name: str, help_: str, **settings: object) -> None:
        settings = settings or {"action": "store_true"}
        add(f"--{name}", help=help_, **settings)  # type: ignore[arg-type]
        hidden = {"dest": name.replace("-", "_"), "help": argparse.SUPPRESS}
        add(f"--mlir-{name}", **hidden, **settings)  # type: ignore[arg-type]

    for when in ("before", "after"):
        naming = {"action": "extend", "type": _passes_named, "default": [], "metavar": "A,B"}
        report(f"print-ir-{when}", f"print the IR {when} the passes named", **naming)
        report(f"print-ir-{when}-all", f"print the IR {when} every pass")
    report("print-ir-after-change", "print after a pass only if it changed the IR")
    report("print-debuginfo", "give each op that has no loc(...) its place in the input")
    report("timing", "report the time of each phase and pass")
    report("pass-statistics", "report each pass's op counts and the hits of its rules")
    report("print-op-stats", "report how often each op occurs in the result")

    for heading, members in registry.groups().items():
        add = parser.add_argument_group(heading.lower()).add_argument
        for transform in members:
            flags = [f"--{name}" for name in registry.spellings_of(transform)]
            help_ = registry.summary_of(transform).replace("%", "%%")
            add(*flags, dest="steps", action="append_const", const=Step((transform,)), help=help_)
    retired = (f"--{name}" for name in registry.RETIRED)
    step = Step((registry.retired,))
    parser.add_argument(
        *retired, dest="steps", action="append_const", const=step, help=argparse.SUPPRESS
    )
    return parser


def _target_step(name: str) -> Step:
    if name not in targets.KERNELS:
        known = ", ".join(targets.KERNELS)
        raise argparse.ArgumentTypeError(f"unknown target '{name}'; the targets are {known}")
    return Step((), target=name)


def _pipeline_step(text: str) -> Step:
    # MLIR nests a pipeline in the ops that it runs on, as in `builtin.module(cse)`.
    while nested := re.fullmatch(r"\s*[\w.]+\((.*)\)\s*", text):
        text = nested[1]
    return Step(tuple(_passes_named(text)))


def _passes_named(text: str) -> list[Pass]:
    table = registry.by_name()
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names:
        if name not in table:
            hint = _suggestion(name, list(table)) or "; --list-passes shows them"
            raise argparse.ArgumentTypeError(f"unknown pass '{name}'{hint}")
    return [table[name] for name in names]


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be an integer of at least 0, not '{text}'")
    return int(text)


def _suggestion(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""
