"""Background compiles in `auto` mode, for the traces that miss the graph cache."""

import sys
from collections import Counter

import torch

from pyxc.capture.core import callers
from pyxc.capture.graphs import explaining, stage_files, stored_graphs
from pyxc.capture.graphs.drafts import Draft, History, Sample
from pyxc.capture.graphs.races import Standing
from pyxc.capture.graphs.stored_graphs import Stored
from pyxc.compiler import background
from pyxc.compiler.compile_requests import Reply, Request
from pyxc.ir import shape_env
from pyxc.ir.text import to_text
from pyxc.lower import pipeline
from pyxc.lower.aten import promotion
from pyxc.settings import config, values_of
from pyxc.support.stats import GraphRecord

# If only two shapes have been seen, one with this share of the runs is compiled for fixed sizes.
_DOMINANT_SHARE = 0.8


class CompileJob(background.Job):
    """The graph is built only when the compile starts, so it uses every sample seen by then."""

    def __init__(
        self,
        history: History,
        record: GraphRecord,
        key: stored_graphs.Key,
        outputs: frozenset[int],
        weights: tuple[int, ...],
        reason: str,
        was_wanted: bool,
    ) -> None:
        super().__init__(record.ops)
        self.outputs = outputs
        self.draft: Draft | None = None
        self.stored: Stored | None = None
        self.reason, self._was_wanted = reason, was_wanted
        self._history, self._record, self._key, self._weights = history, record, key, weights
        self._runs: Counter[Sample] = Counter()
        self._default_dtype = torch.get_default_dtype()
        self._settings = values_of(config)

    def note(self, sample: Sample) -> None:
        # The compile thread's warnings are issued here, so that they point at the user's line.
        while self.state == "replayed" and self.warnings:
            callers.warn(self.warnings.pop())
        runs = {each: self._runs[each] for each in self._history.samples if each in self._runs}
        self._runs = Counter(runs | {sample: self._runs[sample] + 1})

    def is_worth_compiling(self) -> bool:
        """Compiles at once if an earlier process queued this graph but exited too soon.

        That way a short script gets its program in its second run.
        """
        return self._was_wanted or super().is_worth_compiling()

    def note_queued(self) -> None:
        stored_graphs.note_wanted(self._key)

    def begin(self) -> Request:
        history, runs, self.draft = self._history, self._runs, None
        sample = max(reversed(runs), key=runs.__getitem__)
        if len(history.samples) > 2 or runs[sample] < max(2, _DOMINANT_SHARE * runs.total()):
            self.draft = history.symbolic_draft(sample, self.outputs, self._weights)
        draft = self.draft = self.draft or history.fixed_draft(sample, self.outputs, self._weights)
        announce(self._record, self.reason, history, draft)
        promotion.default_dtype.set(self._default_dtype)
        with shape_env.using(draft.env):
            text = to_text(pipeline.apply_extensions(draft.graph))
        dtype = str(self._default_dtype).removeprefix("torch.")
        return Request(text, draft.env, dtype, self._settings)

    def end(self, reply: Reply) -> None:
        """The program is saved at once, since this process may never meet its graph again."""
        if self.draft and not isinstance(reply.result, str):
            self.draft.signature.pattern.guards = reply.guards
            self.stored = Stored(self._weights, self.draft.signature, reply.result, Standing())
            stored_graphs.save(self._key, self.stored)
        elif self.draft and self.draft.env:
            self._history.note_failure(self.draft, reply.result, reply.is_from_iree)
        super().end(reply)


def announce(record: GraphRecord, reason: str, history: History, draft: Draft) -> None:
    """Serves `PYXC_EXPLAIN` and `PYXC_DUMP_DIR`, when a draft is about to be compiled."""
    if draft.env:
        reason += explaining.new_symbols(history.skeleton, draft.signature.pattern)
    elif history.refusal:
        reason += f"; its sizes cannot be inputs, since {history.refusal}"
    if config.explain:
        print(explaining.sentence(record, reason), file=sys.stderr, flush=True)
    if config.dump_dir:
        stage_files.save(record, draft.graph, reason, draft.env)
