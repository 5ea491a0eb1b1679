"""A graph made ready to run, by IREE or by the reference evaluator."""

from collections.abc import Callable, Sequence
from typing import Any

from pyxc import tally
from pyxc.ir import passes
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph
from pyxc.ir.passes.checks import checks_in
from pyxc.ir.prims.control import CHECK_ERRORS
from pyxc.ir.types import bind_symbols
from pyxc.pipeline import iree_stablehlo
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.compiler import compile_module
from pyxc.runtime.executable import Executable
from pyxc.runtime.targets import TARGETS

# Maps the inputs that are not parameters to the outputs, and the error of a failed check.
Runner = Callable[[Sequence[Buffer]], tuple[list[Buffer], Exception | None]]


class Program:
    """An optimized graph, compiled for `target`, or left to the evaluator if that is None."""

    def __init__(self, optimized: Graph, target: str | None) -> None:
        self._failures = [(check["error"], check["message"]) for check in checks_in(optimized)]
        self._graph = passes.report_checks(optimized)
        self._executable = None
        if target is not None:
            with tally.timing("lowering"):
                source = iree_stablehlo(optimized, target)
            compiled = compile_module(source, TARGETS[target])
            self._executable = Executable(compiled, TARGETS[target])

    def bind(self, parameters: Sequence[Buffer] = ()) -> Runner:
        """Fixes the graph's parameters. Work that depends only on them is done now."""
        run = self._evaluator(parameters) if self._executable is None else self._caller(parameters)

        def run_and_check(inputs: Sequence[Buffer]) -> tuple[list[Buffer], Exception | None]:
            with tally.timing("running"):
                outputs = run(inputs)
            failed = int(outputs.pop().array) if self._failures else -1
            if failed < 0:
                return outputs, None
            error, message = self._failures[failed]
            return outputs, CHECK_ERRORS[error](message)

        return run_and_check

    def _evaluator(
        self, parameters: Sequence[Buffer]
    ) -> Callable[[Sequence[Buffer]], list[Buffer]]:
        def run(inputs: Sequence[Buffer]) -> list[Buffer]:
            buffers = list(inputs)
            for position, parameter in zip(sorted(self._graph.parameters), parameters, strict=True):
                buffers.insert(position, parameter)
            results = evaluate(self._graph, [buffer.array for buffer in buffers])
            return [Buffer.copy_of(result) for result in results]

        return run

    def _caller(self, parameters: Sequence[Buffer]) -> Callable[[Sequence[Buffer]], list[Buffer]]:
        assert self._executable is not None
        graph, call = self._graph, self._executable.bind(parameters)
        passed = [
            t for position, t in enumerate(graph.input_types) if position not in graph.parameters
        ]
        is_static = all(type_.is_static for type_ in passed)

        def allocations(sizes: dict[str, int]) -> list[tuple[tuple[int, ...], Any]]:
            return [(each.resolved_shape(sizes), each.dtype.numpy) for each in graph.output_types]

        fixed = allocations({}) if is_static else None

        def run(inputs: Sequence[Buffer]) -> list[Buffer]:
            # IREE checks fixed sizes itself, but not that the uses of a symbol agree.
            wanted = fixed or allocations(bind_symbols(passed, [each.shape for each in inputs]))
            outputs = [Buffer(shape, dtype) for shape, dtype in wanted]
            call(inputs, outputs)
            return outputs

        return run
