"""Runs passes, with the checks and the reports that the command line asks for."""

import argparse
import sys

from pyxc.errors import IRError, PyxcError
from pyxc.ir.graph import Graph
from pyxc.ir.inference import infer_types, lacks_types
from pyxc.ir.locations import blame, location_of
from pyxc.ir.rewrite import Pass, counting_hits
from pyxc.ir.text import to_text
from pyxc.ir.verifier import verify
from pyxc.opt import reports
from pyxc.opt.diagnostics import describe
from pyxc.opt.equivalence import ResultChecker
from pyxc.opt.registry import name_of


class PassManager:
    def __init__(self, options: argparse.Namespace, stopwatch: reports.Stopwatch) -> None:
        self._options = options
        self._stopwatch = stopwatch
        self._records: list[reports.PassRecord] = []

    def run(self, graph: Graph) -> Graph:
        """Takes a graph as it was written, and returns a verified one."""
        options, passes = self._options, list(self._options.passes)
        # No other pass can work without types, so this one goes first whether asked for or not.
        if lacks_types(graph):
            graph = self._apply(infer_types, graph)
            passes = passes[1:] if passes[:1] == [infer_types] else passes
        with self._stopwatch.lap("verify"):
            verify(graph)
        checker = ResultChecker(graph, options.seed) if options.check else None
        for position, transform in enumerate(passes, 1):
            name = name_of(transform)
            graph = self._apply(transform, graph)
            if options.verify_each or checker:
                self._verify(graph, f"{name} broke the graph")
            elif position == len(passes):
                self._verify(graph, "a pass broke the graph, and --verify-each will name it")
            if checker and (change := checker.change_in(graph)):
                raise PyxcError(f"{name} (pass {position}) changed the result: {change}")
        if options.pass_statistics:
            print(reports.pass_statistics(self._records), file=sys.stderr)
        if options.print_op_stats:
            print(reports.op_statistics(graph), file=sys.stderr)
        return graph

    def _apply(self, transform: Pass, graph: Graph) -> Graph:
        options, name = self._options, name_of(transform)
        if options.print_ir_before_all or name in map(name_of, options.print_ir_before):
            self._dump(f"Before {name}", graph)
        try:
            with self._stopwatch.lap(name), counting_hits() as hits:
                result = transform(graph)
        except PyxcError:
            raise
        except Exception as error:
            # Nothing checks the arguments of an edited ATen call before its lowering uses them.
            raise _explained(error, f"{name} failed") from error
        if options.pass_statistics:
            before, after = (sum(1 for _ in each.walk()) for each in (graph, result))
            self._records.append(reports.PassRecord(name, before, after, hits))
        if self._prints_after(transform, graph, result):
            self._dump(f"After {name}", result)
        return result

    def _prints_after(self, transform: Pass, before: Graph, after: Graph) -> bool:
        options = self._options
        is_chosen = options.print_ir_after_all or name_of(transform) in map(
            name_of, options.print_ir_after
        )
        if not options.print_ir_after_change:
            return bool(is_chosen)
        return (is_chosen or not options.print_ir_after) and to_text(before) != to_text(after)

    def _verify(self, graph: Graph, context: str) -> None:
        try:
            with self._stopwatch.lap("verify"):
                verify(graph)
        except IRError as error:
            raise _explained(error, context) from error

    def _dump(self, when: str, graph: Graph) -> None:
        text = to_text(graph, positions=self._options.print_debuginfo)
        print(f"// -----// IR Dump {when} //----- //\n{text}", file=sys.stderr)


def _explained(error: Exception, context: str) -> IRError:
    explained = IRError(f"{context}: {describe(error)}")
    blame(explained, location_of(error))
    return explained
