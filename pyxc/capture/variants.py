"""One program of a family: for certain outputs, scalar inputs and bound weights."""

import functools
import sys

import torch

from pyxc import background, pipeline, tally
from pyxc.capture import callers
from pyxc.errors import CompileError
from pyxc.ir.graph import Graph
from pyxc.program import Program, Runner
from pyxc.runtime import cache
from pyxc.settings import config


class Variant:
    """`program` is None for as long as the graph has to be replayed."""

    def __init__(
        self, recorded: Graph, outputs: frozenset[int], execution: str, explanation: str | None
    ) -> None:
        self.outputs = outputs
        self.program: Program | None = None
        self.job: background.Job | None = None
        self.compile_failure: str | None = None
        self.has_differed = False
        announce = functools.partial(_announce, explanation)
        if execution == "auto":
            default_dtype = str(torch.get_default_dtype()).removeprefix("torch.")
            self.job = background.Job(recorded, default_dtype, announce)
            return
        announce()
        with tally.timing("passes"):
            optimized = pipeline.optimize(recorded)
        try:
            self.program = Program(optimized, config.target if execution == "compiled" else None)
        except CompileError as error:
            # The evaluator does the step, so that the error loses nothing.
            self.compile_failure = str(error)
            self.program = Program(optimized)

    def take_over(self) -> bool:
        """Loads what the background compile has made, if it has just ended, and says if it has."""
        job = self.job
        if job is None or job.result is None:
            return False
        for message in job.warnings:
            cache.warn_once(message)
        if isinstance(job.result, str):
            self.give_up(job.result)
        else:
            self.program, self.job = Program(job.result), None
        return True

    def give_up(self, reason: str) -> None:
        self.program, self.job, self.compile_failure = None, None, reason
        if config.execution == "auto":
            callers.warn(f"pyxc keeps replaying a graph that does not compile: {reason}")

    @property
    def state(self) -> str:
        if self.job:
            return self.job.state
        if self.compile_failure:
            return "failed to compile"
        return "compiled" if self.program and self.program.is_compiled else "evaluated"

    @functools.cached_property
    def run_without_weights(self) -> Runner:
        assert self.program is not None
        return self.program.bind()


def _announce(explanation: str | None) -> None:
    if explanation:
        print(explanation, file=sys.stderr, flush=True)
