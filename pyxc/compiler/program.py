"""A graph made ready to run, by IREE or by the reference evaluator."""

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pyxc.compiler import emission
from pyxc.errors import CompileError, CompileKilled, IRError, Unsupported
from pyxc.ir import passes, shape_env
from pyxc.ir.analysis.bounds import guard_bounds
from pyxc.ir.analysis.cost import cost_of, large_temporaries
from pyxc.ir.dims import Dim, resolve, symbols_in
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph
from pyxc.ir.passes.checks import checks_in
from pyxc.ir.prims.control import CHECK_ERRORS
from pyxc.ir.types import TensorType, bind_symbols
from pyxc.lower import pipeline
from pyxc.lower.legalize.flash_attention import chain_attention
from pyxc.lower.pipeline import Backend, backends_for
from pyxc.runtime import cache, tunings
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.device import Host, require_memory
from pyxc.runtime.executable import Executable, Instance
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.targets import TARGETS, Variant
from pyxc.support import stats
from pyxc.support.usage import usage

_MAX_COST_FOR_ONE_THREAD = 4_000_000
_PACKED_BUFFER = re.compile(r"@packed\d+ \{pyxc.bytes = (\d+)\}")
_PACKED_GLOBAL = re.compile(r"util.global private @_fixed\.\d+ : tensor<((?:\d+x)*)[a-z]+(\d+)>")


class Runner(Protocol):
    def __call__(
        self,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer] = (),
        donated: Collection[int] = (),
    ) -> tuple[list[Buffer], Exception | None]:
        """Maps the inputs that are not parameters to the outputs, and a failed check's error.

        It fills the `outputs` that it is given, and allocates the rest. It may reuse the memory of
        the inputs at the `donated` positions, which are then lost, unless a check fails.
        """


# Takes the inputs, and preallocated buffers for some outputs, keyed by position.
_Function = Callable[[Sequence[Buffer], Mapping[int, Buffer]], list[Buffer]]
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
    # The memory for values computed from the parameters at load, such as packed weights.
    packed_bytes: int
    temporaries: list[Dim]

    def is_parallel(self, symbols: Mapping[str, int]) -> bool:
        """A tiny program runs in the calling thread, since waking others would take longer."""
        return self.target != "cpu" or resolve(self.cost, symbols) > _MAX_COST_FOR_ONE_THREAD


def compile_graph(
    optimized: Graph, target: str, emit: Callable[[Graph, Backend], str] = pipeline.module_to_run
) -> Binary:
    variant = TARGETS[target].local_variant()
    try:
        require_dtypes(optimized, target)
    except Unsupported as error:
        raise CompileError(f"a graph cannot be compiled: {error}") from None
    if shape_env.current():
        guard_bounds(optimized)
    inputs = enumerate(optimized.input_types)
    tried: list[Backend] = []
    tuned = tuple(tunings.load(TARGETS[target]).items())

    def emit_for(backend: Backend) -> str:
        tried.append(backend)
        if tuned and backend.machine:
            backend = backend._replace(machine=backend.machine._replace(tuned=tuned))
        return emit(optimized, backend)

    code, source = compile_with_fallback(emit_for, target, variant)
    machine = tried[-1].machine
    return Binary(
        code,
        target,
        [type_ for position, type_ in inputs if position not in optimized.parameters],
        passes.report_checks(optimized).output_types,
        failures_of(optimized),
        cost_of(optimized),
        _packed_bytes(source),
        large_temporaries(
            chain_attention(optimized, machine) if machine and optimized.symbols() else optimized
        ),
    )


def _packed_bytes(module: str) -> int:
    if planned := _PACKED_BUFFER.findall(module):
        return sum(map(int, planned))
    found = _PACKED_GLOBAL.findall(module)
    return sum(math.prod(map(int, sizes.split("x")[:-1])) * int(bits) // 8 for sizes, bits in found)


def compile_with_fallback(
    emit: Callable[[Backend], str], target: str, variant: Variant
) -> tuple[bytes, str]:
    """The program from the first backend that compiles, and its source."""
    failures: list[Exception] = []
    backends = backends_for(target, variant.machine)
    for backend in backends:
        stats.counts["compile_retries"] += bool(failures)
        try:
            with stats.timing("passes"):
                source = emit(backend)
            code = compile_module(source, TARGETS[target], variant)
        except (CompileError, IRError) as failure:
            # A kill, for example by the OOM killer, is not the backend's fault.
            if isinstance(failure, CompileKilled):
                raise
            failures.append(failure)
            continue
        if failures and backends[0].machine:
            cache.warn_once(
                f"pyxc compiled a graph as plain StableHLO, which is slower: {failures[0]}"
            )
        return code, source
    raise failures[0]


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
            source = compile_graph(source, target, emission.module_to_run)
        self.binary = source if isinstance(source, Binary) else None
        # Maps an output's position to that of the input whose buffer it can reuse if donated.
        self.donations: dict[int, int] = {}
        if isinstance(source, Binary):
            executable = Executable(source.code, TARGETS[source.target])
            self.donations = executable.function().donations
            self._failures, self._bind = source.failures, _loaded(source, executable)
        else:
            self._failures, self._bind = failures_of(source), _evaluated(source)

    def bind(self, parameters: Sequence[Buffer] = ()) -> Runner:
        """Binds the graph's parameters, and does now the work that depends only on them."""
        run = self._bind(parameters)

        def give_up_inputs(inputs: Sequence[Buffer], heirs: Mapping[int, Buffer]) -> None:
            for output, heir in heirs.items():
                inputs[self.donations[output]].donate_to(heir)

        def run_and_check(
            inputs: Sequence[Buffer], outputs: Sequence[Buffer] = (), donated: Collection[int] = ()
        ) -> tuple[list[Buffer], Exception | None]:
            pairs = self.donations.items() if donated else ()
            heirs = {output: inputs[at].heir() for output, at in pairs if at in donated}
            try:
                with stats.timing("running"):
                    results = run(inputs, dict(enumerate(outputs)) | heirs)
            except MemoryError:
                # Memory is allocated before the first write. Any other failure may come after it.
                raise
            except Exception:
                give_up_inputs(inputs, heirs)
                raise
            failed = int(results.pop().array) if self._failures else -1
            if failed >= 0:
                error, message = self._failures[failed]
                return results, CHECK_ERRORS[error](message)
            give_up_inputs(inputs, heirs)
            return results, None

        return run_and_check


def _evaluated(optimized: Graph) -> Callable[[Sequence[Buffer]], _Function]:
    graph = passes.report_checks(optimized)

    def run(
        parameters: Sequence[Buffer], inputs: Sequence[Buffer], given: Mapping[int, Buffer]
    ) -> list[Buffer]:
        buffers = list(inputs)
        for position, parameter in zip(sorted(graph.parameters), parameters, strict=True):
            buffers.insert(position, parameter)
        arrays = evaluate(graph, [buffer.array for buffer in buffers])
        for position, output in given.items():
            output.array[...] = arrays[position]
        return [given.get(at) or Buffer.copy_of(array) for at, array in enumerate(arrays)]

    return lambda parameters: functools.partial(run, parameters)


def _loaded(binary: Binary, executable: Executable) -> Callable[[Sequence[Buffer]], _Function]:
    if isinstance(executable.device, Host):
        executable.device.checks_memory = True
    main, passed, results = executable.function(), binary.passed_types, binary.output_types
    symbolic = [at for at, type_ in enumerate(passed) if not type_.is_static]
    is_parallel_at_first = binary.is_parallel(dict.fromkeys(symbols_in(binary.cost), 1))

    @functools.lru_cache(maxsize=1)
    def plan(*shapes: tuple[int, ...]) -> tuple[list[tuple[tuple[int, ...], Any]], bool, int]:
        """The outputs to allocate, whether to use several threads, and the largest temporary."""
        # IREE checks fixed sizes itself, but not that the uses of a symbol agree.
        distinct = dict.fromkeys(zip(map(passed.__getitem__, symbolic), shapes, strict=True))
        sizes = bind_symbols([type_ for type_, _ in distinct], [shape for _, shape in distinct])
        largest = max((resolve(each, sizes) for each in binary.temporaries), default=0)
        if sizes and binary.target == "cpu":
            # IREE allocates these temporaries itself, since a workspace must have a static size.
            require_memory(largest)
        resolved = {each: (each.resolved_shape(sizes), each.dtype.numpy) for each in set(results)}
        return list(map(resolved.__getitem__, results)), binary.is_parallel(sizes), largest

    def bind(parameters: Sequence[Buffer]) -> _Function:
        instance = Instance(executable, parameters, is_parallel=is_parallel_at_first)
        new = executable.device.new

        def run(inputs: Sequence[Buffer], given: Mapping[int, Buffer]) -> list[Buffer]:
            wanted, is_parallel, largest = plan(*[inputs[at].shape for at in symbolic])
            outputs = [given.get(at) or new(*type_) for at, type_ in enumerate(wanted)]
            usage.note_temporaries(instance.call(main, inputs, outputs, is_parallel) or largest)
            return outputs

        return run

    return bind
