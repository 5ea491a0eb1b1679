"""The dataflow framework: an analysis gives a lattice of facts and a transfer function.

The solvers visit straight-line code once, without recursion, and iterate over a node's regions
until the facts at their boundaries reach a fixed point.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from pyxc.ir.analysis.regions import WITH_REGIONS, Channel, channels, steering
from pyxc.ir.graph import Graph, Node, Value

Fact = TypeVar("Fact")


class Analysis(ABC, Generic[Fact]):
    """A fact for each value. Facts are compared with `==`."""

    # Whether facts follow control dependences, between a condition and the results it decides.
    follows_steering = False

    @abstractmethod
    def join(self, first: Fact, second: Fact) -> Fact:
        """The least upper bound: the most precise fact that covers both."""

    def _channels(self, node: Node) -> list[Channel]:
        return channels(node) + (steering(node) if self.follows_steering else [])


class Forward(Analysis[Fact]):
    """Facts flow from operands to results.

    They are worked out on demand, so a rewrite can ask about the graph that it is building.
    """

    def __init__(self, given: Mapping[Value, Fact] | None = None) -> None:
        self._facts = dict(given or {})

    @abstractmethod
    def unknown(self, value: Value) -> Fact:
        """The top of the lattice: what holds whatever the value is."""

    @abstractmethod
    def transfer(self, node: Node, operands: Sequence[Fact]) -> Sequence[Fact]:
        """The facts of the results of a node without regions."""

    def __getitem__(self, value: Value) -> Fact:
        facts, wanted = self._facts, [value]
        while wanted:
            last = wanted[-1]
            if last in facts:
                wanted.pop()
            elif (node := last.node) is None:
                facts[last] = self.unknown(last)
            elif missing := [operand for operand in node.operands if operand not in facts]:
                wanted += missing
            elif node.op in WITH_REGIONS:
                inside = self.inside(node)
                facts.update((result, inside[result]) for result in node.results)
            else:
                self._apply(node, facts)
        return facts[value]

    def inside(self, node: Node) -> dict[Value, Fact]:
        """The facts of every value in the node's regions, and of its operands and results."""
        facts = {operand: self[operand] for operand in node.operands}
        self._sweep(node, facts, widen=False)
        while self._sweep(node, facts, widen=True):
            pass
        return facts

    def _apply(self, node: Node, facts: dict[Value, Fact]) -> None:
        results = self.transfer(node, [facts[operand] for operand in node.operands])
        facts.update(zip(node.results, results, strict=True))

    def _sweep(self, node: Node, facts: dict[Value, Fact], widen: bool) -> bool:
        changed = self._cross_borders(node, facts, widen)
        for region in node.regions.values():
            for inner in region.nodes:
                if inner.op in WITH_REGIONS:
                    changed |= self._sweep(inner, facts, widen)
                else:
                    self._apply(inner, facts)
        return self._cross_borders(node, facts, widen) or changed

    def _cross_borders(self, node: Node, facts: dict[Value, Fact], widen: bool) -> bool:
        """Propagates facts across region boundaries.

        With `widen`, a fact that changes goes to the top of the lattice, so that counting loops
        converge.
        """
        changed = False
        for sources, targets in self._channels(node):
            for arriving in [facts[source] for source in sources if source in facts]:
                for target in targets:
                    old = facts.setdefault(target, arriving)
                    if (new := self.join(old, arriving)) != old:
                        facts[target] = self.unknown(target) if widen else new
                        changed = True
        return changed


class Backward(Analysis[Fact]):
    """Facts flow from a graph's outputs back to the values that they are computed from.

    The lattice must have no infinite ascending chain.
    """

    # The bottom of the lattice, which a value has until something reads it.
    unread: Fact

    def __init__(self, graph: Graph, of_outputs: Fact) -> None:
        self._facts = dict.fromkeys(graph.outputs, of_outputs)
        for node in reversed(graph.nodes):
            while self._sweep(node) and node.op in WITH_REGIONS:
                pass

    @abstractmethod
    def transfer(self, node: Node, results: Sequence[Fact]) -> Fact:
        """What a node without regions asks of its operands."""

    def __getitem__(self, value: Value) -> Fact:
        return self._facts.get(value, self.unread)

    def _sweep(self, node: Node) -> bool:
        if node.op not in WITH_REGIONS:
            asked = self.transfer(node, [self[result] for result in node.results])
            return self._raise(node.operands, asked)
        changed = False
        for sources, targets in self._channels(node):
            for target in targets:
                changed |= self._raise(sources, self[target])
        for region in node.regions.values():
            for inner in reversed(region.nodes):
                changed |= self._sweep(inner)
        return changed

    def _raise(self, values: Iterable[Value], fact: Fact) -> bool:
        changed = False
        for value in values:
            old = self[value]
            if (new := self.join(old, fact)) != old:
                self._facts[value] = new
                changed = True
        return changed
