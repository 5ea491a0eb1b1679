"""One program of a graph cache entry: for certain sizes, outputs, scalar inputs and weights."""

import functools
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from pyxc.capture.core import callers
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.storage import Storage
from pyxc.capture.core.trace import Outcome, Trace
from pyxc.capture.execution import bindings, speculation
from pyxc.capture.graphs import stored_graphs
from pyxc.capture.graphs.drafts import Draft, Signature
from pyxc.capture.graphs.races import Standing
from pyxc.capture.graphs.stored_graphs import Stored
from pyxc.compiler.program import Binary, Program, Runner
from pyxc.errors import CompileError, CompileKilled, IRError
from pyxc.ir import shape_env
from pyxc.ir.dtypes import DType
from pyxc.ir.types import bind_symbols
from pyxc.lower import pipeline
from pyxc.lower.extensions import PassFailed
from pyxc.runtime.buffers import Buffer
from pyxc.settings import config
from pyxc.support import stats

# How long to wait after running out of memory, since other processes may free some.
_SECONDS_TO_RETRY_MEMORY = 300
_BYTES_COPIED_WHILE_RECORDING_AN_OP = 128 << 10


class Specialization:
    """It has a `program`, a `stored` one that is not loaded yet, or else a `compile_failure`."""

    def __init__(self, signature: Signature, stored: Stored | None = None) -> None:
        self.signature = signature
        self.stored = stored
        self.standing = stored.standing if stored else Standing()
        self.program: Program | None = None
        self.compile_failure: str | None = None
        self.has_differed = False
        self._timeout, self._was_killed = config.compile_timeout, False
        # The product of the symbols at which the program could not get its memory.
        self._too_large, self._retry_at = math.inf, 0.0

    @classmethod
    def built(cls, draft: Draft, weights: tuple[int, ...], compiles: bool) -> "Specialization":
        """Compiles the draft now. A symbolic one raises on failure, so fixed sizes can be tried."""
        specialization = cls(draft.signature)
        with shape_env.using(draft.env):
            try:
                with stats.timing("passes"):
                    optimized = pipeline.optimize(draft.graph)
            except PassFailed as error:
                if draft.env:
                    raise
                specialization.compile_failure = str(error)
                return specialization
            try:
                specialization.program = Program(optimized, config.target if compiles else None)
            except CompileError as error:
                specialization._was_killed = isinstance(error, CompileKilled)
                if draft.env and not specialization._was_killed:
                    raise
                # Run the step on the evaluator, so that no result is lost to the error.
                specialization.compile_failure, specialization.program = (
                    str(error),
                    Program(optimized),
                )
        draft.signature.pattern.guards = draft.env.guards if draft.env else ()
        if binary := specialization.program.binary:
            specialization.stored = Stored(
                weights, draft.signature, binary, specialization.standing
            )
        return specialization

    @property
    def size(self) -> int:
        return 2 * len(self.stored.binary.code) if self.stored else 0

    @property
    def is_outdated(self) -> bool:
        """A failed compile is retried if it was killed, or if the time limit has changed."""
        may_succeed = self._was_killed or self._timeout != config.compile_timeout
        return bool(self.compile_failure) and may_succeed

    @property
    def state(self) -> str:
        if self.compile_failure:
            return "failed to compile"
        state = "compiled" if self.stored else "evaluated"
        return f"{state} for any size" if self.signature.pattern.sources else state

    def reason_to_replay(self, symbols: Mapping[str, int]) -> str | None:
        """Why `auto` does not use the program for these sizes."""
        if self.standing.is_retired:
            return "replayed, which is faster than its program"
        if math.prod(symbols.values()) >= self._too_large and time.monotonic() < self._retry_at:
            return "replayed, since its program needs too much memory"
        return None

    def note_lack_of_memory(self, symbols: Mapping[str, int]) -> None:
        self._too_large = math.prod(symbols.values())
        self._retry_at = time.monotonic() + _SECONDS_TO_RETRY_MEMORY

    def give_up(self, reason: str) -> None:
        self.program, self.stored, self.compile_failure = None, None, reason
        if config.execution == "auto":
            callers.warn(f"pyxc keeps replaying a graph that does not compile: {reason}")

    def save(self, key: stored_graphs.Key) -> None:
        if self.stored:
            stored_graphs.save(key, self.stored)

    def work(
        self,
        trace: Trace,
        symbols: Mapping[str, int],
        weights: Mapping[int, Storage],
        dtypes: Sequence[DType],
        on_write: Callable[[], None],
        speculates: bool,
        donatable: Collection[Node],
    ) -> tuple[Callable[[], Outcome], bool]:
        """Loads and binds the program now. Returns its run, and whether that overwrites a leaf.

        The run may go to another thread.
        """
        if self.program is None:
            assert self.stored is not None
            self.program = Program(self.stored.binary)
        signature, scalars = self.signature, trace.scalars
        if signature.parameters:
            run = bindings.runner(
                self.program, [weights[at] for at in signature.parameters], on_write
            )
        else:
            run = self._run_without_weights
        bound = self._parameters
        passed = [x for at, x in enumerate(trace.leaves) if at not in bound]
        inputs = [x.buffer for x in passed if x.buffer]
        inputs += [Buffer.scalar(scalars[at], dtypes[at].numpy) for at in signature.scalar_inputs]
        inputs += [Buffer((symbols[name],), DType.i8.numpy) for name in signature.passed_symbols]
        donated = {at for at in self.program.donations.values() if passed[at] in donatable}
        # A speculative run cannot overwrite its inputs, and so has to copy them.
        copied = sum(inputs[at].block.bytes.size for at in donated)
        speculates &= copied <= _BYTES_COPIED_WHILE_RECORDING_AN_OP * len(trace.nodes)
        started = self._predictor.started(run, inputs) if speculates else None

        def work() -> Outcome:
            start = time.perf_counter()
            buffers, error = speculation.counted(started) if started else run(inputs, (), donated)
            self.standing.note_run(time.perf_counter() - start)
            results = dict(zip(map(trace.nodes.__getitem__, self._outputs), buffers, strict=True))
            return Outcome(results, error, compile_failure=self.compile_failure)

        return work, bool(donated) and not started

    @functools.cached_property
    def _predictor(self) -> speculation.Predictor:
        assert self.stored is not None
        accepts = functools.partial(_accepts, self.stored.binary, self.signature)
        return speculation.Predictor(accepts, len(self.signature.passed_symbols))

    @functools.cached_property
    def _parameters(self) -> frozenset[int]:
        return frozenset(self.signature.parameters)

    @functools.cached_property
    def _outputs(self) -> list[int]:
        return sorted(self.signature.outputs)

    @functools.cached_property
    def _run_without_weights(self) -> Runner:
        assert self.program is not None
        return self.program.bind()


def _accepts(binary: Binary, signature: Signature, inputs: Sequence[Buffer]) -> bool:
    pairs = dict.fromkeys(
        (t, x.shape, x.dtype) for t, x in zip(binary.passed_types, inputs, strict=True)
    )
    try:
        symbols = bind_symbols([each[0] for each in pairs], [each[1] for each in pairs])
    except IRError:
        return False
    is_typed = all(type_.dtype.numpy == dtype for type_, _, dtype in pairs)
    return is_typed and signature.pattern.allows(symbols)
