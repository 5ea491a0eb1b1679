"""The cache in memory. A family holds the programs for all traces with one structural key.

It learns from run to run which scalars change, and so must be inputs, and which weights stay,
and so can be parameters.
"""

import functools
from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from pyxc import pipeline, tally
from pyxc.capture import bindings
from pyxc.capture.storage import Storage
from pyxc.capture.trace import Trace
from pyxc.errors import CompileError
from pyxc.ir.graph import Graph
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.program import Program, Runner
from pyxc.runtime.buffers import Buffer
from pyxc.settings import config

# Packing weights pays off only if the program then runs a few times before they change.
_RUNS_WORTH_BINDING = 8


class Outcome(NamedTuple):
    buffers: dict[int, Buffer]
    failed_check: Exception | None
    compile_error: CompileError | None


class _Variant:
    """One program of a family. If IREE cannot compile it, the evaluator runs it instead."""

    def __init__(self, optimized: Graph, outputs: frozenset[int], target: str | None) -> None:
        self.outputs = outputs
        self.compile_failure: str | None = None
        try:
            self.program = Program(optimized, target)
        except CompileError as error:
            self.compile_failure = str(error)
            self.program = Program(optimized, None)

    @functools.cached_property
    def run_without_weights(self) -> Runner:
        return self.program.bind()


class Family:
    def __init__(self, trace: Trace, hyperparameters: Sequence[range]) -> None:
        self._dtypes = trace.scalar_dtypes()
        self._inputs: list[int] = []
        self._fixed = dict(enumerate(trace.scalars))
        self._variants: dict[Hashable, list[_Variant]] = {}
        # The weights' values in recent runs, and how often changed ones must recur to be bound.
        self._recent_weights: deque[tuple[int, ...]] = deque(maxlen=64)
        self._patience = 1
        self._bound_runs = 0
        self._make_inputs(trace.scalars_known_to_change(hyperparameters))

    def run(
        self, trace: Trace, outputs: frozenset[int], weights: dict[int, Storage], target: str | None
    ) -> Outcome:
        """Computes the nodes at `outputs`. `weights` maps leaves to the storages that hold them."""
        scalars = trace.scalars
        self._make_inputs(
            {at for at, fixed in self._fixed.items() if not _same_number(scalars[at], fixed)}
        )
        bound = weights if target and self._should_bind(trace, weights) else {}
        variant = self._variant(trace, outputs, tuple(bound), target)
        if bound:
            run = bindings.runner(variant.program, list(bound.values()), self._learn_from_write)
            self._bound_runs += 1
        else:
            run = variant.run_without_weights
        leaves = enumerate(trace.leaves)
        inputs = [leaf.buffer for at, leaf in leaves if at not in bound and leaf.buffer]
        with np.errstate(over="ignore"):
            inputs += [Buffer.scalar(scalars[at], self._dtypes[at].numpy) for at in self._inputs]
        buffers, failed_check = run(inputs)
        error = CompileError(variant.compile_failure) if variant.compile_failure else None
        return Outcome(
            dict(zip(sorted(variant.outputs), buffers, strict=True)), failed_check, error
        )

    def _make_inputs(self, positions: set[int]) -> None:
        if positions:
            self._inputs = sorted({*self._inputs, *positions})
            self._fixed = {at: each for at, each in self._fixed.items() if at not in positions}
            self._variants.clear()

    def _should_bind(self, trace: Trace, weights: dict[int, Storage]) -> bool:
        """Whether no weight has ever changed, or this family keeps meeting these same values."""
        if not any(each.was_changed for each in weights.values()):
            return True
        values = tuple(trace.leaves[index].serial for index in weights)
        self._recent_weights.append(values)
        return self._recent_weights.count(values) > self._patience

    def _learn_from_write(self) -> None:
        if self._bound_runs < _RUNS_WORTH_BINDING:
            self._patience = min(2 * self._patience, 32)
        self._bound_runs = 0

    def _variant(
        self, trace: Trace, outputs: frozenset[int], bound: tuple[int, ...], target: str | None
    ) -> _Variant:
        # A longer time limit gives a graph that failed another try.
        variants = self._variants.setdefault((target, bound, config.compile_timeout), [])
        for variant in variants:
            # Garbage collection makes the set of live tensors vary, so more outputs will do.
            if outputs <= variant.outputs:
                tally.counts["cache_hits"] += 1
                return variant
        with tally.timing("lowering"):
            optimized = pipeline.optimize(trace.to_graph(sorted(outputs), self._inputs, bound))
        variant = _Variant(optimized, outputs, target)
        variants.append(variant)
        variants.sort(key=lambda each: len(each.outputs))
        return variant


def _same_number(first: float, second: float) -> bool:
    # Only zeros and NaN need their bits compared.
    return (first == second and first != 0) or exact_key(first) == exact_key(second)


_families: dict[Hashable, Family] = {}


def family_of(trace: Trace, hyperparameters: Sequence[range]) -> Family:
    family = _families.get(trace.key)
    if family is None:
        family = _families[trace.key] = Family(trace, hyperparameters)
    return family


def forget_all() -> None:
    _families.clear()
