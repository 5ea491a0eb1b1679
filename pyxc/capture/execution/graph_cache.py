"""The in-memory graph cache. An entry holds the programs for all traces of one structure.

An entry learns from run to run which scalars and sizes change, and so must be run-time inputs, and
which weights stay constant, and so can be bound as parameters.
"""

import functools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import torch

from pyxc.capture.core import callers, torch_internals
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import Storage
from pyxc.capture.core.trace import Outcome, Trace
from pyxc.capture.execution import checking, replay_writes
from pyxc.capture.execution.replay import replay
from pyxc.capture.execution.specializations import Specialization
from pyxc.capture.graphs import explaining, stage_files, stored_graphs
from pyxc.capture.graphs.compile_jobs import CompileJob, announce
from pyxc.capture.graphs.drafts import History, Sample
from pyxc.capture.graphs.skeletons import Skeleton
from pyxc.compiler import background
from pyxc.errors import CompileError
from pyxc.lower import extensions
from pyxc.runtime import cache, threads
from pyxc.settings import config
from pyxc.support import stats
from pyxc.support.interrupts import uninterrupted

# Above this total, the least recently used entries are evicted. Their programs stay on disk.
BUDGET_BYTES = 128 << 20
# About what a key, a skeleton and a full set of samples take for each node.
_BYTES_PER_NODE = 1024
# A deliberate overestimate. It bounds the number of entries, whose sizes `_evict` adds up.
_BYTES_PER_ENTRY = 64 << 10
# Packing weights pays off only if the program then runs a few times before they change.
_RUNS_WORTH_BINDING = 8
# The limit for one entry. Only graphs whose sizes cannot be symbolic need this many.
_MAX_SPECIALIZATIONS = 64

# Whether a specialization is compiled, and the leaves that may be bound as parameters.
_Kind = tuple[bool, tuple[int, ...]]


class _Step(NamedTuple):
    trace: Trace
    roots: Sequence[Node]
    donated: Collection[Node]


class Work(NamedTuple):
    run: Callable[[], Outcome]
    is_compiled: bool = False
    # Whether it is worth handing to another thread.
    may_overlap: bool = False
    # Whether it is a program that overwrites some of its inputs.
    donates: bool = False


class GraphCacheEntry:
    def __init__(self, trace: Trace, hyperparameters: Sequence[range], line: str) -> None:
        skeleton = Skeleton(trace)
        self.record = stats.GraphRecord(stats.next_graph_number(), len(skeleton.calls), line)
        self.key, self.codegen = trace.key, config.codegen
        self.size = self._size_alone = _BYTES_PER_ENTRY + _BYTES_PER_NODE * len(trace.nodes)
        self._history = History(skeleton, trace.scalars_known_to_change(hyperparameters))
        self._specializations: defaultdict[_Kind, list[Specialization]] = defaultdict(list)
        self._jobs: defaultdict[_Kind, list[CompileJob]] = defaultdict(list)
        self._disk_key: stored_graphs.Key | None = None
        self._was_wanted = False
        # The weights' values in recent runs. Weights that have changed before are bound only after
        # the same values have recurred `_patience` times.
        self._recent_weights: deque[tuple[int, ...]] = deque(maxlen=64)
        self._patience = 1
        self._bound_runs = 0
        # Why the next program is needed, if that is known already.
        self.reason: str | None = None

    def prepare(
        self,
        trace: Trace,
        roots: Sequence[Node],
        weights: dict[int, Storage],
        donated: Collection[Node] = (),
    ) -> Work:
        """The work that computes `roots`, which may overwrite the `donated` leaves.

        `weights` maps leaves to the storages that hold them.
        """
        step = _Step(trace, roots, donated)
        execution, record = config.execution, self.record
        threads.use(torch.get_num_threads())
        record.hits += 1
        stats.graphs[record.number] = record
        outputs = frozenset(map(trace.places.__getitem__, roots))
        is_auto, compiles = execution == "auto", execution != "reference"
        if is_auto and not _may_switch():
            return self._replayed(step, "replayed")
        if not (weights and compiles and self._should_bind(weights)):
            weights = {}
        kind = (compiles, tuple(weights))
        if compiles and self._disk_key is None:
            self._load()
        if self._jobs:
            self._adopt_finished_jobs()
        if found := self._find(kind, trace, outputs):
            stats.counts["cache_hits"] += bool(found[0].program or found[0].stored)
        elif is_auto:
            return self._missed(kind, step, outputs)
        specialization, symbols = found or self._built(kind, trace, outputs)
        return self._run(specialization, symbols, step, weights, is_auto)

    def _find(
        self, kind: _Kind, trace: Trace, outputs: frozenset[int]
    ) -> tuple[Specialization, dict[str, int]] | None:
        for specialization in self._specializations[kind]:
            symbols = specialization.signature.match(trace, outputs)
            if symbols is not None and not specialization.is_outdated:
                return specialization, symbols
        return None

    def _add(self, kind: _Kind, specialization: Specialization) -> None:
        """Lookup prefers programs for fixed sizes, and then those with the fewest outputs."""
        specializations = [*self._specializations[kind][1 - _MAX_SPECIALIZATIONS :], specialization]
        specializations.sort(
            key=lambda v: (bool(v.signature.pattern.sources), len(v.signature.outputs))
        )
        self._specializations[kind] = specializations
        self.size = self._size_alone + sum(
            v.size for k in self._specializations.values() for v in k
        )
        _evict()

    def _load(self) -> None:
        self._disk_key = stored_graphs.key_of(self._history.skeleton)
        # A dump needs the graph to be lowered.
        found = None if config.dump_dir else stored_graphs.load(self._disk_key)
        self._was_wanted = found == []
        for stored in found or ():
            stored.standing.reopen()
            self._add((True, stored.weights), Specialization(stored.signature, stored))

    def _note(self, kind: _Kind, trace: Trace) -> tuple[Sample, str]:
        """Records a cache miss. Returns the trace's sample, and why a new program is needed."""
        has_programs = any(self._specializations.values())
        sample, change = self._history.note(trace)
        if change and (has_programs or not self.reason):
            return sample, change
        other = explaining.specialization_change(bool(self._specializations[kind]), bool(kind[1]))
        return sample, other if has_programs else self.reason or other

    def _built(
        self, kind: _Kind, trace: Trace, outputs: frozenset[int]
    ) -> tuple[Specialization, dict[str, int]]:
        (compiles, weights), history = kind, self._history
        sample, reason = self._note(kind, trace)
        while draft := history.symbolic_draft(sample, outputs, weights):
            try:
                announce(self.record, reason, history, draft)
                specialization = Specialization.built(draft, weights, compiles)
                break
            except Exception as error:
                # A lowering that was written for fixed sizes may raise anything on symbolic ones.
                if callers.is_interrupt(error):
                    raise
                history.note_failure(draft, str(error), isinstance(error, CompileError))
        else:
            draft = history.fixed_draft(sample, outputs, weights)
            announce(self.record, reason, history, draft)
            specialization = Specialization.built(draft, weights, compiles)
        self._add(kind, specialization)
        if self._disk_key:
            specialization.save(self._disk_key)
        return specialization, draft.signature.pattern.bind(trace.sizes)

    def _missed(self, kind: _Kind, step: _Step, outputs: frozenset[int]) -> Work:
        assert self._disk_key is not None
        is_new = not self._history.samples
        sample, reason = self._note(kind, step.trace)
        if is_new:
            if config.dump_dir:
                draft = self._history.fixed_draft(sample, outputs, ())
                stage_files.save(self.record, draft.graph, reason, is_replayed=True)
            return self._replayed(step, "replayed")
        jobs = self._jobs[kind]
        job = next((each for each in jobs if outputs <= each.outputs), None)
        if job is None:
            was_wanted, self._was_wanted = self._was_wanted, False
            history, key = self._history, self._disk_key
            job = CompileJob(history, self.record, key, outputs, kind[1], reason, was_wanted)
            jobs.insert(0, job)
        job.note(sample)
        return self._replayed(step, job.state, job)

    def _adopt_finished_jobs(self) -> None:
        """Adds the results of finished background compiles as specializations."""
        for kind, jobs in list(self._jobs.items()):
            for job in [each for each in jobs if each.result is not None]:
                jobs.remove(job)
                for message in job.warnings:
                    cache.warn_once(message)
                if job.stored:
                    self._add(kind, Specialization(job.stored.signature, job.stored))
                elif job.draft and not job.draft.env:
                    self._add(kind, failed := Specialization(job.draft.signature))
                    failed.give_up(str(job.result))
            if not jobs:
                del self._jobs[kind]

    def _run(
        self,
        specialization: Specialization,
        symbols: Mapping[str, int],
        step: _Step,
        weights: Mapping[int, Storage],
        is_auto: bool,
    ) -> Work:
        if is_auto and (reason := specialization.reason_to_replay(symbols)):
            return self._replayed(step, reason)
        run, donates, trace = None, False, step.trace
        binary = specialization.stored and specialization.stored.binary
        is_timed = is_auto and bool(binary) and specialization.standing.needs_race
        replay_seconds = _time_replay(step) if is_timed and not config.check else None
        may_overlap = bool(binary and binary.is_parallel(symbols)) and not (
            is_timed or config.check
        )
        speculates = may_overlap and config.target == "cpu"
        # A checked run is replayed afterwards, from the same inputs.
        donated = () if config.check else step.donated
        dtypes = self._history.skeleton.scalar_dtypes
        try:
            if specialization.stored or (specialization.program and not is_auto):
                run, donates = specialization.work(
                    trace, symbols, weights, dtypes, self._learn_from_write, speculates, donated
                )
                self._bound_runs += bool(weights)
        except CompileError as error:
            specialization.give_up(str(error))
        except MemoryError:
            if not is_auto:
                raise
            specialization.note_lack_of_memory(symbols)
        if run is None:
            failure = None if is_auto else specialization.compile_failure
            return self._replayed(step, specialization.state, None, failure)
        self.record.state = specialization.state
        if not specialization.stored:
            return Work(run)
        if config.check:
            run = functools.partial(checking.checked, run, trace, specialization, self.record)
        elif replay_seconds is not None:
            run = functools.partial(self._raced, run, specialization, replay_seconds)
        if torch_internals.is_profiling():
            run = functools.partial(self._named, run)
        if is_auto:
            run = functools.partial(self._or_replayed, run, specialization, symbols, step)
        return Work(run, True, may_overlap, donates)

    def _named(self, run: Callable[[], Outcome]) -> Outcome:
        """IREE does not tell a process its own kernels' times, so a trace names only the graph."""
        name = f"pyxc::graph {self.record.number} ({self.record.line})"
        with torch.profiler.record_function(name):
            return run()

    def _raced(
        self, run: Callable[[], Outcome], specialization: Specialization, replay_seconds: float
    ) -> Outcome:
        start, standing = time.perf_counter(), specialization.standing
        outcome = run()
        standing.note_race(time.perf_counter() - start, replay_seconds)
        if self._disk_key and (standing.is_retired or not standing.losses):
            specialization.save(self._disk_key)
        return outcome

    def _or_replayed(
        self,
        run: Callable[[], Outcome],
        specialization: Specialization,
        symbols: Mapping[str, int],
        step: _Step,
    ) -> Outcome:
        try:
            return run()
        except MemoryError:
            specialization.note_lack_of_memory(symbols)
            return Outcome({}, instead=self._replayed(step._replace(donated=()), "replayed").run)

    def _replayed(
        self,
        step: _Step,
        state: str,
        job: background.Job | None = None,
        compile_failure: str | None = None,
    ) -> Work:
        def run() -> Outcome:
            start = time.perf_counter()
            with stats.timing("replaying"):
                outcome = replay(step.trace, step.roots, donated=step.donated)
            stats.counts["replays"] += 1
            background.note_replay(job, time.perf_counter() - start)
            return outcome._replace(compile_failure=compile_failure)

        self.record.state = state
        return Work(run)

    def _should_bind(self, weights: dict[int, Storage]) -> bool:
        """Whether no weight has ever changed, or this graph keeps running on the same values."""
        if not any([each.was_changed for each in weights.values()]):  # noqa: C419  (it is faster)
            return True
        values = tuple([each.node.serial for each in weights.values() if each.node])
        self._recent_weights.append(values)
        return self._recent_weights.count(values) > self._patience

    @uninterrupted
    def _learn_from_write(self) -> None:
        if self._bound_runs < _RUNS_WORTH_BINDING and self._patience < 32:
            self._patience *= 2
        self._bound_runs = 0


def _time_replay(step: _Step) -> float | None:
    """Times a replay, in-place writes included, and rolls it back. None if a check fails."""
    start = time.perf_counter()
    with stats.timing("replaying"):
        outcome = replay(step.trace, step.roots, leaves_a_core=False, donated=step.donated)
    seconds = time.perf_counter() - start
    replay_writes.roll_back()
    return None if outcome.error else seconds


def _may_switch() -> bool:
    """Compiled code rounds differently from a replay, so deterministic mode keeps replaying."""
    return background.is_available() and not torch.are_deterministic_algorithms_enabled()


def entry_for(trace: Trace, hyperparameters: Sequence[range], line: str | None) -> GraphCacheEntry:
    """`line` is where the step ended, if that is not the caller's present line."""
    entry = device_state.graph_cache.pop(trace.key, None)
    if entry is not None and entry.codegen == config.codegen:
        device_state.graph_cache[entry.key] = entry
        return entry
    entry = GraphCacheEntry(trace, hyperparameters, line or callers.line())
    known = ((each.record, each.key) for each in reversed(device_state.graph_cache.values()))
    entry.reason = explaining.new_graph(entry.record, trace.key, known)
    device_state.graph_cache[trace.key] = entry
    _evict()
    return entry


def _evict() -> None:
    total = sum(entry.size for entry in device_state.graph_cache.values())
    while total > BUDGET_BYTES and len(device_state.graph_cache) > 1:
        entry = device_state.graph_cache.pop(next(iter(device_state.graph_cache)))
        stats.graphs.pop(entry.record.number, None)
        total -= entry.size


def forget_all() -> None:
    device_state.graph_cache.clear()
    explaining.forget_all()


extensions.on_change.append(forget_all)
