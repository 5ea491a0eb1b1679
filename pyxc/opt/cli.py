"""The entry point of `pyxc-opt`."""

import argparse
import sys
from collections.abc import Sequence

from pyxc.errors import PyxcError
from pyxc.ir.collector import collector_paused
from pyxc.ir.graph import Graph
from pyxc.ir.locations import TextPosition
from pyxc.ir.text import parse_unchecked, to_dot, to_text
from pyxc.ir.text.lexer import split_lines
from pyxc.lower.codegen.loops import printer
from pyxc.lower.codegen.templates import TEMPLATES, loops_for
from pyxc.opt import files, reports
from pyxc.opt.diagnostics import Diagnostic, unmet_expectations
from pyxc.opt.manager import PassManager
from pyxc.opt.options import parse_options
from pyxc.support.exits import status_of


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 for bad input. A bad command line exits with 2."""
    words = sys.argv[1:] if arguments is None else arguments
    # Parsing runs the plugins, whose errors also need `--traceback`.
    return status_of("pyxc-opt", lambda: _run(parse_options(words)), "--traceback" in words)


def _run(options: argparse.Namespace) -> int:
    if options.list_passes:
        print(reports.pass_list())
        return 0
    if options.emit == "vmfb" and options.output == "-" and sys.stdout.isatty():
        raise PyxcError("--emit=vmfb is binary; name a file with -o")
    file = "<stdin>" if options.file == "-" else options.file
    lines = split_lines(files.read_text(options.file))
    parts = list(files.split_parts(lines)) if options.split_input_file else []
    outputs: list[bytes] = []
    errors: list[Diagnostic] = []
    for first_line, part in parts or [(1, lines)]:
        outcome = _process("\n".join(part), file, first_line, options)
        error = outcome if isinstance(outcome, Diagnostic) else None
        if options.verify_diagnostics:
            errors += unmet_expectations(part, file, first_line, error)
        elif error:
            errors.append(error)
        if isinstance(outcome, bytes):
            outputs.append(outcome)
    for error in errors:
        print(error.render(lines), file=sys.stderr)
    if not errors or options.output == "-":
        files.write(options.output, f"{files.SEPARATOR}\n".encode().join(outputs))
    return 1 if errors else 0


@collector_paused()
def _process(
    text: str, file: str, first_line: int, options: argparse.Namespace
) -> bytes | Diagnostic:
    stopwatch = reports.Stopwatch()
    heading = TextPosition(file, first_line, 1)
    try:
        with stopwatch.lap("parse"):
            graph, heading = parse_unchecked(text, file, first_line)
        graph = PassManager(options, stopwatch).run(graph)
        with stopwatch.lap("emit"):
            output = _emit(graph, options)
    except Exception as error:
        if options.traceback:
            raise
        return Diagnostic.of(error, heading)
    if options.timing:
        print(stopwatch.report(), file=sys.stderr)
    return output


def _emit(graph: Graph, options: argparse.Namespace) -> bytes:
    if options.emit == "ir":
        return to_text(graph, positions=options.print_debuginfo).encode()
    if options.emit == "dot":
        return to_dot(graph).encode()
    if options.emit == "loops":
        kernels = (node for node in graph.walk() if node.op in TEMPLATES)
        stages = (x for each in kernels for x in loops_for(each, options.backend.machine))
        return "\n".join(dict.fromkeys(map(printer.to_text, stages))).encode()

    from pyxc.lower import stablehlo

    if options.emit == "stablehlo":
        return stablehlo.emit_portable(graph).encode()
    source = stablehlo.emit_for_iree(graph, options.backend.machine)
    if options.emit == "iree":
        return source.encode()

    from pyxc.runtime.iree_compile import compile_module
    from pyxc.runtime.targets import TARGETS

    target = TARGETS[options.backend.target]
    return compile_module(source, target, target.default_variant())
