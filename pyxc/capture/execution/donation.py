"""Buffer donation: finds the inputs that a step may update in place, such as a KV cache."""

import sys
from collections.abc import Iterable

from pyxc.capture.core.nodes import Node
from pyxc.capture.core.trace import Trace
from pyxc.lower.bufferization import is_worth_donating

# The node's own reference, and the argument of `getrefcount`.
_SOLE_REFERENCE = 2


def overwrites_in(trace: Trace, changes: Iterable[tuple[Node | None, Node]]) -> dict[Node, Node]:
    """Maps each leaf that is worth donating to the node that replaces it in its storage.

    `changes` has each pending storage's node at the last flush, and its node now.
    """
    return {
        old: new
        for old, new in changes
        if old in trace.places
        and old.buffer
        and not new.buffer
        and old.type == new.type
        and is_worth_donating(old.type)
    }


def donatable(trace: Trace) -> set[Node]:
    """The leaves that nothing can read once this trace has run.

    A flush computes every live pending node, so only another storage or another node could. A
    bound program or a speculative run that uses the buffer also holds a reference to it.
    """
    return {
        leaf
        for leaf in trace.overwrites
        if not leaf.is_shared
        and leaf.buffer
        and leaf.buffer.is_pooled
        and sys.getrefcount(leaf.buffer) == _SOLE_REFERENCE
    }
