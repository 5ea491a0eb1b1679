"""The cache in memory. A family holds the programs for all traces with one structural key.

It learns from run to run which scalars change, and so must be inputs, and which weights stay,
and so can be parameters.
"""

import functools
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence

import torch

from pyxc import background, tally
from pyxc.capture import bindings, checking, explaining, stage_files
from pyxc.capture.nodes import Node
from pyxc.capture.replay import replay
from pyxc.capture.storage import Storage
from pyxc.capture.trace import Outcome, Trace
from pyxc.capture.variants import Variant
from pyxc.errors import CompileError
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.runtime.buffers import Buffer
from pyxc.settings import config

# Beyond this, the least recently used families go. Their programs stay on disk.
BUDGET_BYTES = 128 << 20
# About what a key, or a graph that waits for its compile, takes for each node.
_BYTES_PER_NODE = 512
# Far more than a small family takes, so that there are never many to add up.
_BYTES_PER_FAMILY = 64 << 10
# Packing weights pays off only if the program then runs a few times before they change.
_RUNS_WORTH_BINDING = 8
# A graph with less of the replays than this is not prepared for a compile until it has more hits.
_RARE_SHARE = 0.1
_HITS_OF_A_RARE_GRAPH = 8


class Family:
    def __init__(self, trace: Trace, hyperparameters: Sequence[range], line: str) -> None:
        ops = sum(type(node.call) is not int for node in trace.nodes)
        self.record = tally.GraphRecord(tally.next_graph_number(), ops, line)
        self.key = trace.key
        self.size = self._size_alone = _BYTES_PER_FAMILY + _BYTES_PER_NODE * len(trace.nodes)
        self._has_run = False
        self._dtypes = trace.scalar_dtypes()
        self._inputs: list[int] = []
        self._fixed = dict(enumerate(trace.scalars))
        self._variants: dict[Hashable, list[Variant]] = {}
        # The weights' values in recent runs, and how often changed ones must recur to be bound.
        self._recent_weights: deque[tuple[int, ...]] = deque(maxlen=64)
        self._patience = 1
        self._bound_runs = 0
        self._last_replay = self._before_last_replay = background.Usage()
        self._make_inputs(trace.scalars_known_to_change(hyperparameters))
        # Why the next program is needed, if that is known already.
        self.reason: str | None = None

    def prepare(
        self, trace: Trace, roots: Sequence[Node], weights: dict[int, Storage]
    ) -> tuple[Callable[[], Outcome], bool]:
        """The work that computes `roots`, and whether another thread may do it.

        `weights` maps leaves to the storages that hold them.
        """
        execution, is_new = config.execution, not self._has_run
        self._has_run = True
        self.record.hits += 1
        tally.graphs[self.record.number] = self.record
        self._learn_scalars(trace)
        outputs = frozenset(trace.places[root] for root in roots)
        if execution == "auto" and (is_new or self._is_rare() or not _may_switch()):
            if is_new and config.dump_dir:
                stage_files.save(self.record.number, trace.to_graph(sorted(outputs), self._inputs))
            self.record.state = "replayed"
            return functools.partial(self._timed_replay, trace, roots), False
        # A GPU packs nothing, so binding would only make a second copy there.
        may_bind = execution != "reference" and config.target == "cpu"
        bound = weights if may_bind and self._should_bind(trace, weights) else {}
        variant = self._variant(trace, outputs, tuple(bound), execution)
        try:
            if variant.take_over():
                self._measure()
            work = self._run_program(trace, variant, bound) if variant.program else None
        except CompileError as error:
            variant.give_up(str(error))
        self.record.state = variant.state
        if variant.program is None or work is None:
            failure = None if execution == "auto" else variant.compile_failure
            return functools.partial(self._timed_replay, trace, roots, variant.job, failure), False
        if config.check and variant.program.is_compiled:
            return functools.partial(checking.checked, work, trace, variant, self.record), False
        return work, variant.program.is_compiled

    def _is_rare(self) -> bool:
        """Whether it is too small a part of the replays to be worth even building its graph."""
        if self._variants or self.record.hits >= _HITS_OF_A_RARE_GRAPH:
            return False
        return max(background.shares(self._last_replay, self._before_last_replay)) < _RARE_SHARE

    def _timed_replay(
        self,
        trace: Trace,
        roots: Sequence[Node],
        job: background.Job | None = None,
        compile_failure: str | None = None,
    ) -> Outcome:
        start = time.perf_counter()
        with tally.timing("replaying"):
            outcome = replay(trace, roots)
        tally.counts["replays"] += 1
        self._last_replay = background.Usage(1, time.perf_counter() - start)
        self._before_last_replay = background.all_replays()
        background.note_replay(job, self._last_replay.seconds)
        return outcome._replace(compile_failure=compile_failure)

    def _run_program(
        self, trace: Trace, variant: Variant, bound: dict[int, Storage]
    ) -> Callable[[], Outcome]:
        assert variant.program is not None
        if bound:
            run = bindings.runner(variant.program, list(bound.values()), self._learn_from_write)
            self._bound_runs += 1
        else:
            run = variant.run_without_weights
        leaves, scalars = enumerate(trace.leaves), trace.scalars
        inputs = [leaf.buffer for at, leaf in leaves if at not in bound and leaf.buffer]
        inputs += [Buffer.scalar(scalars[at], self._dtypes[at].numpy) for at in self._inputs]

        def work() -> Outcome:
            buffers, error = run(inputs)
            nodes = [trace.nodes[place] for place in sorted(variant.outputs)]
            results = dict(zip(nodes, buffers, strict=True))
            return Outcome(results, error, compile_failure=variant.compile_failure)

        return work

    def _learn_scalars(self, trace: Trace) -> None:
        scalars = trace.scalars
        changed = [at for at, fixed in self._fixed.items() if not _same_number(scalars[at], fixed)]
        if changed and self._variants:
            self.reason = explaining.scalar_change(trace, changed[0], self._fixed[changed[0]])
        self._make_inputs(set(changed))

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
        self, trace: Trace, outputs: frozenset[int], bound: tuple[int, ...], execution: str
    ) -> Variant:
        # A longer time limit gives a graph that failed another try.
        kind = (execution, config.target, bound, config.compile_timeout)
        variants = self._variants.setdefault(kind, [])
        for variant in variants:
            # Garbage collection makes the set of live tensors vary, so more outputs will do.
            if outputs <= variant.outputs:
                tally.counts["cache_hits"] += variant.program is not None
                return variant
        reason = self.reason or explaining.variant_change(bool(variants), bool(bound))
        explanation = explaining.sentence(self.record, reason) if config.explain else None
        recorded = trace.to_graph(sorted(outputs), self._inputs, bound)
        if config.dump_dir:
            stage_files.save(self.record.number, recorded)
        variant = Variant(recorded, outputs, execution, explanation)
        variants.append(variant)
        variants.sort(key=lambda each: len(each.outputs))
        self.reason = None
        self._measure()
        return variant

    def _measure(self) -> None:
        variants = [each for kind in self._variants.values() for each in kind]
        programs = sum(each.program.size for each in variants if each.program)
        size = self._size_alone * (1 + len(variants)) + programs
        if size != self.size:
            self.size = size
            _evict()


def _may_switch() -> bool:
    """Compiled code rounds differently, so a deterministic run must not change over to it."""
    return background.is_available() and not torch.are_deterministic_algorithms_enabled()


def _same_number(first: float, second: float) -> bool:
    # Only zeros and NaN need their bits compared.
    return (first == second and first != 0) or exact_key(first) == exact_key(second)


# The least recently used comes first.
_families: dict[Hashable, Family] = {}


def family_of(trace: Trace, hyperparameters: Sequence[range], line: str) -> Family:
    family = _families.pop(trace.key, None)
    if family is not None:
        _families[family.key] = family
        return family
    family = Family(trace, hyperparameters, line)
    known = ((each.record, each.key) for each in reversed(_families.values()))
    family.reason = explaining.new_graph(family.record, trace.key, known)
    _families[trace.key] = family
    _evict()
    return family


def _evict() -> None:
    total = sum(family.size for family in _families.values())
    while total > BUDGET_BYTES and len(_families) > 1:
        family = _families.pop(next(iter(_families)))
        tally.graphs.pop(family.record.number, None)
        total -= family.size


def forget_all() -> None:
    _families.clear()
    explaining.forget_all()
