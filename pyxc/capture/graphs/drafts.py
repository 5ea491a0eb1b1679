"""The traces that a graph cache entry has seen, and the graph to compile for them.

A scalar or a size that has differed between the traces becomes a run-time input.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pyxc.capture.core import callers
from pyxc.capture.core.trace import Trace
from pyxc.capture.graphs import explaining, generalization
from pyxc.capture.graphs.size_patterns import SizePattern
from pyxc.capture.graphs.skeletons import Skeleton
from pyxc.ir import prims
from pyxc.ir.builder import building
from pyxc.ir.dims import symbol
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.graph import Graph, Value
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.ir.shape_env import ShapeEnv
from pyxc.ir.types import Shape, TensorType

_MAX_SAMPLES = 16
# Sizes stay fixed after this many symbolic guesses have failed, or have been made in total.
_MAX_FAILED_GUESSES = 4
_MAX_GUESSES = 12
# A floor for size hints, since a kernel chosen for a tiny size is slow at larger ones.
_MIN_TYPICAL_SIZE = 16


class Signature(NamedTuple):
    """The traces that a program serves, and how it is called for one."""

    pattern: SizePattern
    outputs: frozenset[int]
    # The leaves that are bound as parameters. The program takes the others first.
    parameters: tuple[int, ...]
    # It then takes these scalars, and has the others built in.
    scalar_inputs: list[int]
    fixed_scalars: dict[int, Number]
    # Last, it takes one dummy buffer for each of these symbols, whose length gives the value.
    passed_symbols: list[str]

    def match(self, trace: Trace, outputs: frozenset[int]) -> dict[str, int] | None:
        """The symbols' values, if the program serves this trace."""
        # Garbage collection makes the set of live tensors vary, so more outputs will do.
        if outputs <= self.outputs and not changed_scalars(self.fixed_scalars, trace.scalars):
            return self.pattern.match(trace.sizes)
        return None


class Draft(NamedTuple):
    signature: Signature
    graph: Graph
    # None if all sizes are fixed.
    env: ShapeEnv | None


class Sample:
    """One set of sizes, and the scalars that have always come with it."""

    def __init__(self, trace: Trace, inputs: Collection[int]) -> None:
        self.sizes = trace.sizes
        self.scalars = trace.scalars.copy()
        self.fixed = {at: each for at, each in enumerate(trace.scalars) if at not in inputs}
        # Maps an output's place to the leaf that it replaces in a storage, for donation.
        self.overwrites = {
            trace.places[new]: ~trace.places[old] for old, new in trace.overwrites.items()
        }


class History:
    """The compile thread reads `samples` concurrently, so the list is replaced, never mutated."""

    def __init__(self, skeleton: Skeleton, inputs: Collection[int]) -> None:
        self.skeleton = skeleton
        self.samples: list[Sample] = []
        # The scalars that are known to change even at one set of sizes.
        self.inputs = frozenset(inputs)
        # Why the last guess at symbolic sizes failed.
        self.refusal: str | None = None
        self._guesses = self._failures = 0
        self._failed: list[list[Shape]] = []

    def note(self, trace: Trace) -> tuple[Sample, str | None]:
        """The trace's sample, and how it differs from those before."""
        sample = next((each for each in self.samples if each.sizes == trace.sizes), None)
        if sample is None:
            earlier, sample = self.samples, Sample(trace, self.inputs)
            # The earliest samples are kept, since programs have been compiled for them.
            dropped = len(earlier) >= _MAX_SAMPLES
            half = _MAX_SAMPLES // 2
            self.samples = [*earlier[:half], *earlier[half + dropped :], sample]
            if not earlier:
                return sample, None
            return sample, explaining.size_change(self.skeleton, earlier[-1].sizes, trace.sizes)
        if not (changed := changed_scalars(sample.fixed, trace.scalars)):
            return sample, None
        reason = explaining.scalar_change(trace, changed[0], sample.fixed[changed[0]])
        self.inputs = self.inputs.union(changed)
        sample.fixed = {at: each for at, each in sample.fixed.items() if at not in self.inputs}
        return sample, reason

    @property
    def may_generalize(self) -> bool:
        has_tries = self._failures < _MAX_FAILED_GUESSES and self._guesses < _MAX_GUESSES
        return has_tries and len(self.samples) > 1

    def note_failure(self, draft: Draft, reason: str, is_final: bool) -> None:
        """A failure in IREE `is_final`: compiling is slow, and another guess would fail too."""
        self.refusal = reason.partition("\n")[0]
        self._failures += _MAX_FAILED_GUESSES if is_final else 1
        self._failed.append(draft.signature.pattern.sizes)

    def fixed_draft(self, sample: Sample, outputs: frozenset[int], weights: Sequence[int]) -> Draft:
        fixed = {at: each for at, each in sample.fixed.items() if at not in self.inputs}
        return self._draft(SizePattern(sample.sizes, {}), sample, fixed, outputs, weights, None)

    def symbolic_draft(
        self, sample: Sample, outputs: frozenset[int], weights: Sequence[int]
    ) -> Draft | None:
        """A graph with symbolic sizes that covers all the samples, or None if no guess works."""
        samples = list(dict.fromkeys([sample, *self.samples]))
        sizes = [each.sizes for each in samples]
        for uses_rules in (True, False) if self.may_generalize else ():
            try:
                pattern = generalization.guess(self.skeleton, sizes, uses_rules)
            except Exception as error:
                # Symbolic sizes are only an optimization, so a failed guess must not fail the step.
                if callers.is_interrupt(error):
                    raise
                self.refusal = f"inferring symbolic sizes raised {error!r}"
                self._failures += 1
                return None
            if pattern.sizes not in self._failed and pattern.match(sample.sizes) is not None:
                break
        else:
            return None
        self._guesses += 1
        values = [pattern.bind(each.sizes) for each in samples]
        typical = {n: max(_MIN_TYPICAL_SIZE, *(e[n] for e in values)) for n in pattern.sources}
        changed = self.inputs.union(*(changed_scalars(sample.fixed, s.scalars) for s in samples))
        fixed = {at: each for at, each in sample.fixed.items() if at not in changed}
        return self._draft(pattern, sample, fixed, outputs, weights, ShapeEnv(values[0], typical))

    def _draft(
        self,
        pattern: SizePattern,
        sample: Sample,
        fixed: dict[int, Number],
        outputs: frozenset[int],
        weights: Sequence[int],
        env: ShapeEnv | None,
    ) -> Draft:
        leaves = self.skeleton.leaf_types(pattern.sizes)
        parameters = tuple(at for at in weights if leaves[at].is_static)
        inputs = [at for at in range(len(sample.scalars)) if at not in fixed]
        graph = self.skeleton.graph(
            pattern.sizes, sample.scalars, sorted(outputs), inputs, parameters
        )
        with building(graph):
            for position, place in enumerate(sorted(outputs)):
                new, leaf = graph.outputs[position], sample.overwrites.get(place)
                if leaf is not None and leaves[leaf] == new.type:
                    graph.outputs[position] = prims.donate(new, graph.inputs[leaf])
        given = {size for each in leaves for size in each.shape}
        passed = [name for name in pattern.sources if symbol(name) not in given]
        graph.inputs += [Value(TensorType(DType.i8, (symbol(name),))) for name in passed]
        return Draft(Signature(pattern, outputs, parameters, inputs, fixed, passed), graph, env)


def changed_scalars(fixed: dict[int, Number], scalars: Sequence[Number]) -> list[int]:
    # Only zeros and NaN need their bits compared.
    return [
        at
        for at, old in fixed.items()
        if (old != scalars[at] or not old) and exact_key(old) != exact_key(scalars[at])
    ]
