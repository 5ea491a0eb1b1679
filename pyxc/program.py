"""A graph made ready to run, by IREE or by the reference evaluator."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from pyxc import emission, pipeline, tally
from pyxc.errors import CompileError, Unsupported
from pyxc.ir import passes
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph
from pyxc.ir.passes.checks import checks_in
from pyxc.ir.prims.control import CHECK_ERRORS
from pyxc.ir.types import TensorType, bind_symbols
from pyxc.lower.targets import REWRITES
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.compiler import compile_module
from pyxc.runtime.executable import Executable, Instance, index_of
from pyxc.runtime.targets import TARGETS, Variant


class Runner(Protocol):
    def __call__(
        self, inputs: Sequence[Buffer], outputs: Sequence[Buffer] = ()
    ) -> tuple[list[Buffer], Exception | None]:
        """Maps the inputs that are not parameters to the outputs, and a failed check's error.

        It fills the `outputs` that it is given, and allocates the rest.
        """


_Function = Callable[[Sequence[Buffer], Sequence[Buffer]], list[Buffer]]
# Each check's exception type and message.
_Failures = list[tuple[str, str]]


class Binary(NamedTuple):
    """A compiled graph, as plain data that can come from another process."""

    code: bytes
    target: str
    passed_types: list[TensorType]
    output_types: tuple[TensorType, ...]
    failures: _Failures


def compile_graph(
    optimized: Graph, target: str, emit: Callable[[Graph, str, bool], str] = pipeline.iree_stablehlo
) -> Binary:
    variant = TARGETS[target].here()
    try:
        require_dtypes(optimized, target)
    except Unsupported as error:
        raise CompileError(f"a graph cannot be compiled: {error}") from None
    inputs = enumerate(optimized.input_types)
    return Binary(
        compile_somehow(functools.partial(emit, optimized, target), target, variant),
        target,
        [type_ for position, type_ in inputs if position not in optimized.parameters],
        passes.report_checks(optimized).output_types,
        failures_of(optimized),
    )


def compile_somehow(emit: Callable[[bool], str], target: str, variant: Variant) -> bytes:
    """`emit` gives the module, with the target's last resort or without."""

    def attempt(last_resort: bool) -> bytes:
        with tally.timing("passes"):
            source = emit(last_resort)
        return compile_module(source, TARGETS[target], variant)

    try:
        return attempt(False)
    except CompileError:
        if not REWRITES[target].last_resort:
            raise
    tally.counts["compile_retries"] += 1
    return attempt(True)


def require_dtypes(graph: Graph, target: str) -> None:
    """IREE would quietly compute in a narrower dtype than a device lacks, or lose elements."""
    described = TARGETS[target]
    for dtype in graph.dtypes() if described.needs else ():
        if missing := described.lacking(described.features_for([dtype.numpy_name])):
            raise Unsupported(f"it computes in {dtype.numpy_name}, and the GPU lacks {missing[0]}")


def failures_of(graph: Graph) -> _Failures:
    return [(check["error"], check["message"]) for check in checks_in(graph)]


class Program:
    """A binary, or an optimized graph: compiled for `target`, or else left to the evaluator."""

    def __init__(self, source: Graph | Binary, target: str | None = None) -> None:
        if isinstance(source, Graph) and target is not None:
            source = compile_graph(source, target, emission.iree_stablehlo)
        self.is_compiled = isinstance(source, Binary)
        if isinstance(source, Binary):
            self._failures, self._bind = source.failures, _loaded(source)
            self.size = len(source.code)
        else:
            self._failures, self._bind = failures_of(source), _evaluated(source)
            self.size = 0

    def bind(self, parameters: Sequence[Buffer] = ()) -> Runner:
        """Fixes the graph's parameters. Work that depends only on them is done now."""
        run = self._bind(parameters)

        def run_and_check(
            inputs: Sequence[Buffer], outputs: Sequence[Buffer] = ()
        ) -> tuple[list[Buffer], Exception | None]:
            with tally.timing("running"):
                outputs = run(inputs, outputs)
            failed = int(outputs.pop().array) if self._failures else -1
            if failed < 0:
                return outputs, None
            error, message = self._failures[failed]
            return outputs, CHECK_ERRORS[error](message)

        return run_and_check


def _evaluated(optimized: Graph) -> Callable[[Sequence[Buffer]], _Function]:
    graph = passes.report_checks(optimized)

    def run(
        parameters: Sequence[Buffer], inputs: Sequence[Buffer], given: Sequence[Buffer]
    ) -> list[Buffer]:
        buffers = list(inputs)
        for position, parameter in zip(sorted(graph.parameters), parameters, strict=True):
            buffers.insert(position, parameter)
        arrays = evaluate(graph, [buffer.array for buffer in buffers])
        for output, array in zip(given, arrays, strict=False):
            output.array[...] = array
        return [*given, *map(Buffer.copy_of, arrays[len(given) :])]

    return lambda parameters: functools.partial(run, parameters)


def _loaded(binary: Binary) -> Callable[[Sequence[Buffer]], _Function]:
    executable = Executable(binary.code, TARGETS[binary.target])
    main, passed, results = executable.function(), binary.passed_types, binary.output_types

    def allocations(sizes: dict[str, int]) -> list[tuple[tuple[int, ...], Any]]:
        return [(each.resolved_shape(sizes), each.dtype.numpy) for each in results]

    fixed = allocations({}) if all(type_.is_static for type_ in passed) else None

    def bind(parameters: Sequence[Buffer]) -> _Function:
        named = {f"p{number}": each.block.bytes for number, each in enumerate(parameters)}
        instance = Instance(executable, index_of(named), parameters)

        def run(inputs: Sequence[Buffer], given: Sequence[Buffer]) -> list[Buffer]:
            # IREE checks fixed sizes itself, but not that the uses of a symbol agree.
            wanted = fixed or allocations(bind_symbols(passed, [each.shape for each in inputs]))
            outputs = [*given, *(executable.device.new(*each) for each in wanted[len(given) :])]
            instance.call(main, inputs, outputs)
            return outputs

        return run

    return bind
