"""A topological sort that disturbs the given order as little as it can."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def in_dependency_order(
    items: Sequence[Item], needs: Callable[[Item], Iterable[Item]]
) -> Iterator[Item]:
    """Each item comes just after whatever it needs that has not come yet.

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
