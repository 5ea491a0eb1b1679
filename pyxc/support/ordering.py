"""The order of a graph's nodes, for any kind of graph."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item", bound=Hashable)


def in_dependency_order(
    items: Sequence[Item], needs: Callable[[Item], Iterable[Item]]
) -> Iterator[Item]:
    """A topological sort that keeps the given order, but moves up what an item needs.

    `graphlib` goes breadth first, which would keep far more values alive at once.
    """
    done: set[Item] = set()
    stack = list(reversed(items))
    while stack:
        if waiting := [each for each in needs(stack[-1]) if each not in done]:
            stack += reversed(waiting)
        elif (item := stack.pop()) not in done:
            done.add(item)
            yield item


def last_readers(nodes: Iterable[Any], outputs: Iterable[Item]) -> dict[Item, Any]:
    """For each of the nodes' `operands` that is no output, the node after which it can be freed."""
    readers = {operand: node for node in nodes for operand in node.operands}
    for output in outputs:
        readers.pop(output, None)
    return readers
