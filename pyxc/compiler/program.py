"""A graph made ready to run, by IREE or by the reference evaluator."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pyxc.compiler import emission
from pyxc.errors import CompileError, Unsupported
from pyxc.ir import passes, shape_env
from pyxc.ir.analysis.bounds import guard_bounds
from pyxc.ir.analysis.cost import cost_of, large_temporaries
from pyxc.ir.dims import Dim, resolve, symbols_in
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph
from pyxc.ir.passes.checks import checks_in
from pyxc.ir.prims.control import CHECK_ERRORS
from pyxc.ir.types import TensorType, bind_symbols
from pyxc.lower.targets import REWRITES
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.device import Host, require_memory
from pyxc.runtime.executable import Executable, Instance, index_of
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.targets import TARGETS, Variant
from pyxc.support import stats

_MAX_COST_FOR_ONE_THREAD = 4_000_000
_PACKED_GLOBAL = re.compile(r"util.global private @_fixed\d+ : tensor<((?:\d+x)*)[a-z]+(\d+)>")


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
    cost: Dim
    # What a binding holds beside the parameters themselves.
    packed_bytes: int
    temporaries: list[Dim]

    def is_parallel(self, symbols: Mapping[str, int]) -> bool:
        """A tiny program runs in the calling thread, since waking others would take longer."""
        return self.target != "cpu" or resolve(self.cost, symbols) > _MAX_COST_FOR_ONE_THREAD


def compile_graph(
    optimized: Graph, target: str, emit: Callable[[Graph, str, bool], str] = emission.emit_here
) -> Binary:
    variant = TARGETS[target].local_variant()
    try:
        require_dtypes(optimized, target)
    except Unsupported as error:
        raise CompileError(f"a graph cannot be compiled: {error}") from None
    if shape_env.current():
        guard_bounds(optimized)
    inputs = enumerate(optimized.input_types)
    source = functools.cache(functools.partial(emit, optimized, target))
    return Binary(
        compile_with_fallback(source, target, variant),
        target,
        [type_ for position, type_ in inputs if position not in optimized.parameters],
        passes.report_checks(optimized).output_types,
        failures_of(optimized),
        cost_of(optimized),
        _packed_bytes(source(False)),
        large_temporaries(optimized),
    )


def _packed_bytes(module: str) -> int:
    found = _PACKED_GLOBAL.findall(module)
    return sum(math.prod(map(int, sizes.split("x")[:-1])) * int(bits) // 8 for sizes, bits in found)


def compile_with_fallback(emit: Callable[[bool], str], target: str, variant: Variant) -> bytes:
    """`emit` gives the module, with the target's last resort or without."""

    def attempt(last_resort: bool) -> bytes:
        with stats.timing("passes"):
            source = emit(last_resort)
        return compile_module(source, TARGETS[target], variant)

    try:
        return attempt(False)
    except CompileError:
        if not REWRITES[target].last_resort:
            raise
    stats.counts["compile_retries"] += 1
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
        self.binary = source if isinstance(source, Binary) else None
        if isinstance(source, Binary):
            self._failures, self._bind = source.failures, _loaded(source)
        else:
            self._failures, self._bind = failures_of(source), _evaluated(source)

    def bind(self, parameters: Sequence[Buffer] = ()) -> Runner:
        """Fixes the graph's parameters. Work that depends only on them is done now."""
        run = self._bind(parameters)

        def run_and_check(
            inputs: Sequence[Buffer], outputs: Sequence[Buffer] = ()
        ) -> tuple[list[Buffer], Exception | None]:
            with stats.timing("running"):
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
    if isinstance(executable.device, Host):
        executable.device.checks_memory = True
    main, passed, results = executable.function(), binary.passed_types, binary.output_types
    symbolic = [at for at, type_ in enumerate(passed) if not type_.is_static]
    is_parallel_at_first = binary.is_parallel(dict.fromkeys(symbols_in(binary.cost), 1))

    @functools.lru_cache(maxsize=1)
    def plan(*shapes: tuple[int, ...]) -> tuple[list[tuple[tuple[int, ...], Any]], bool]:
        """The outputs to allocate, and whether to use several threads."""
        # IREE checks fixed sizes itself, but not that the uses of a symbol agree.
        distinct = dict.fromkeys(zip(map(passed.__getitem__, symbolic), shapes, strict=True))
        sizes = bind_symbols([type_ for type_, _ in distinct], [shape for _, shape in distinct])
        if sizes and binary.target == "cpu":
            # IREE allocates these itself, since no workspace has a fixed size for them.
            require_memory(max((resolve(each, sizes) for each in binary.temporaries), default=0))
        resolved = {each: (each.resolved_shape(sizes), each.dtype.numpy) for each in set(results)}
        return list(map(resolved.__getitem__, results)), binary.is_parallel(sizes)

    def bind(parameters: Sequence[Buffer]) -> _Function:
        named = {f"p{number}": each.block.bytes for number, each in enumerate(parameters)}
        instance = Instance(executable, index_of(named), parameters, is_parallel_at_first)
        new = executable.device.new

        def run(inputs: Sequence[Buffer], given: Sequence[Buffer]) -> list[Buffer]:
            wanted, is_parallel = plan(*[inputs[at].shape for at in symbolic])
            outputs = [*given, *itertools.starmap(new, wanted[len(given) :])]
            instance.call(main, inputs, outputs, is_parallel)
            return outputs

        return run

    return bind
