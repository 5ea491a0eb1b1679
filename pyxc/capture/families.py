"""The cache in memory. A family holds the programs for all traces with one structural key.

It learns from run to run which scalars change, and so must be inputs, and which weights stay,
and so can be parameters.
"""

import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from pyxc import pipeline, tally
from pyxc.capture.nodes import Node
from pyxc.capture.storage import Storage
from pyxc.capture.trace import Trace
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.program import Program, Runner
from pyxc.runtime.buffers import Buffer


class Outcome(NamedTuple):
    buffers: dict[int, Buffer]
    failed_check: Exception | None


class _Variant:
    """One program of a family, with a runner for each set of weights that is still alive."""

    def __init__(self, program: Program, outputs: frozenset[int]) -> None:
        self.outputs = outputs
        self._program = program
        self._runners: dict[tuple[int, ...], tuple[Runner, object]] = {}

    def runner(self, weights: Sequence[Node]) -> Runner:
        key = tuple(weight.serial for weight in weights)
        if key not in self._runners:
            runners = self._runners
            # A write replaces a storage's node, whose death then frees the packed weights.
            watchers = [weakref.ref(each, lambda _: runners.pop(key, None)) for each in weights]
            runners[key] = self._program.bind(_buffers(weights)), watchers
        return self._runners[key][0]


class Family:
    def __init__(self, trace: Trace, hyperparameters: Sequence[range]) -> None:
        self._dtypes = trace.scalar_dtypes()
        self._inputs: list[int] = []
        self._fixed = dict(enumerate(trace.scalars))
        self._variants: dict[Hashable, list[_Variant]] = {}
        self._recent_weights: deque[tuple[int, ...]] = deque(maxlen=64)
        self._make_inputs(trace.scalars_known_to_change(hyperparameters))

    def run(
        self, trace: Trace, outputs: frozenset[int], weights: dict[int, Storage], target: str | None
    ) -> Outcome:
        """Computes the nodes at `outputs`. `weights` maps leaves to the storages that hold them."""
        scalars = trace.scalars
        self._make_inputs(
            {at for at, fixed in self._fixed.items() if not _same_number(scalars[at], fixed)}
        )
        bound = self._weights_to_bind(trace, weights) if target else ()
        variant = self._variant(trace, outputs, bound, target)
        run = variant.runner([trace.leaves[index] for index in bound])
        skipped = set(bound)
        inputs = _buffers([leaf for at, leaf in enumerate(trace.leaves) if at not in skipped])
        with np.errstate(over="ignore"):
            inputs += [Buffer.scalar(scalars[at], self._dtypes[at].numpy) for at in self._inputs]
        buffers, failed_check = run(inputs)
        return Outcome(dict(zip(sorted(variant.outputs), buffers, strict=True)), failed_check)

    def _make_inputs(self, positions: set[int]) -> None:
        if positions:
            self._inputs = sorted({*self._inputs, *positions})
            self._fixed = {at: each for at, each in self._fixed.items() if at not in positions}
            self._variants.clear()

    def _weights_to_bind(self, trace: Trace, weights: dict[int, Storage]) -> tuple[int, ...]:
        """All the weights, if none has ever changed or this family has met these values before."""
        values = tuple(trace.leaves[index].serial for index in weights)
        if values in self._recent_weights:
            return tuple(weights)
        self._recent_weights.append(values)
        return () if any(each.was_changed for each in weights.values()) else tuple(weights)

    def _variant(
        self, trace: Trace, outputs: frozenset[int], bound: tuple[int, ...], target: str | None
    ) -> _Variant:
        # Garbage collection makes the set of live tensors vary, so more outputs will do.
        variants = self._variants.setdefault((target, bound), [])
        for variant in variants:
            if outputs <= variant.outputs:
                tally.counts["cache_hits"] += 1
                return variant
        with tally.timing("lowering"):
            optimized = pipeline.optimize(trace.to_graph(sorted(outputs), self._inputs, bound))
        variant = _Variant(Program(optimized, target), outputs)
        variants.append(variant)
        variants.sort(key=lambda each: len(each.outputs))
        return variant


def _same_number(first: float, second: float) -> bool:
    # Only zeros and NaN need their bits compared.
    return (first == second and first != 0) or exact_key(first) == exact_key(second)


def _buffers(leaves: Sequence[Node]) -> list[Buffer]:
    return [leaf.buffer for leaf in leaves if leaf.buffer is not None]


_families: dict[Hashable, Family] = {}


def family_of(trace: Trace, hyperparameters: Sequence[range]) -> Family:
    family = _families.get(trace.key)
    if family is None:
        family = _families[trace.key] = Family(trace, hyperparameters)
    return family


def forget_all() -> None:
    _families.clear()
