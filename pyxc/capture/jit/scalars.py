"""The scalars of a capture that change at each call: RNG offsets and optimizer values."""

import itertools
import operator

from pyxc.capture.core import rng
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.trace import Trace
from pyxc.capture.jit.watching import Watch
from pyxc.ir.dtypes import Number


class Scalars:
    def __init__(self, recorded: Trace, copy: Trace, watch: Watch, first_rng_offset: int) -> None:
        self._trace, self._tape, self._recorded = copy, watch.tape, recorded.scalars.copy()
        seed, offset = rng.counter()
        self._rng_calls = offset - first_rng_offset
        # Positions in the trace's scalars: of each RNG call's seed, and of each traced float.
        self._seeds: list[tuple[int, int]] = []
        self._traced: list[tuple[int, int]] = []
        self._changing: list[tuple[Node, slice]] = []
        starts = itertools.accumulate((len(node.scalars) for node in recorded.nodes), initial=0)
        by_serial = {serial: traced for serials, traced in watch.traced_calls for serial in serials}
        used: set[int] = set()
        for node, own, start in zip(recorded.nodes, copy.nodes, starts, strict=False):
            count = len(self._seeds) + len(self._traced)
            if node.scalars and "_foreach" not in node.call.op.name:
                for at in sorted(node.call.always_inputs)[::2]:
                    if node.scalars[at] == seed:
                        self._seeds.append(
                            (start + at, int(node.scalars[at + 1]) - first_rng_offset)
                        )
            for at, scalar in enumerate(node.scalars):
                traced = by_serial.get(node.serial, ()) if type(scalar) is float else ()
                if same := [each for each in traced if float.__eq__(each, scalar)]:
                    self._traced.append((start + at, same[0].register))
                    used.update(map(id, same))
                    # One scalar may stand for a list of equal ones.
                    for other in same[1:]:
                        self._tape.apply(operator.eq, same[0], other)
            if count < len(self._seeds) + len(self._traced):
                self._changing.append((own, slice(start, start + len(node.scalars))))
        for _, traced in watch.traced_calls:
            for each in traced:
                if id(each) not in used:
                    self._tape.pin(each.register)

    def now(self) -> list[Number] | None:
        """None if the optimizer would take another path."""
        if (registers := self._tape.run()) is None:
            return None
        scalars, (seed, offset) = self._recorded.copy(), rng.counter()
        for at, register in self._traced:
            scalars[at] = registers[register]
        for at, rng_call in self._seeds:
            scalars[at : at + 2] = seed, offset + rng_call
        return scalars

    def use(self, scalars: list[Number]) -> None:
        self._trace.scalars = scalars
        for node, own in self._changing:
            node.scalars = tuple(scalars[own])

    def advance(self) -> None:
        rng.skip(self._rng_calls)
        self._tape.advance_counts()
