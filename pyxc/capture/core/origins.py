"""The user's line behind each recorded op, for dumps and late errors.

Finding a line costs about as much as recording an op. So only while graphs are being dumped, `Node`
gets a constructor that does it.
"""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

from pyxc.capture.core import callers, torch_internals
from pyxc.capture.core.nodes import Node
from pyxc.ir import graph as ir
from pyxc.ir.builder import building, emit
from pyxc.ir.locations import SourceLine
from pyxc.ir.passes.editing import splice
from pyxc.settings import config
from pyxc.support.weak import WeakKeys

# The lines of this many of a thread's latest autograd nodes are remembered.
_MAX_FORWARD_LINES = 1 << 16
_plain_init = Node.__init__

# For a graph that `torch.compile` captured, the line of each node. They are kept outside the graph,
# since equal graphs from different lines share their programs.
of_bodies = WeakKeys[ir.Graph, list[SourceLine | None]]()


class _Forward(threading.local):
    """A ring of the numbers that autograd gives this thread's nodes, with their lines."""

    def __init__(self) -> None:
        self.lines: dict[int, tuple[int, str]] = {}
        self.count = 0


_forward = _Forward()


def follow_setting() -> None:
    wanted: Any = _init_with_line if config.dump_dir else _plain_init
    if Node.__init__ is not wanted:
        Node.__init__ = wanted  # type: ignore[method-assign]


def are_kept() -> bool:
    return Node.__init__ is not _plain_init


def _init_with_line(node: Node, *arguments: Any) -> None:
    _plain_init(node, *arguments)
    node.line = here = line()
    # Autograd makes an op's node just before the op gets here. A view records nothing, and so goes
    # with the op that follows it.
    count = torch_internals.autograd_nodes_made()
    for number in range(max(_forward.count, count - _MAX_FORWARD_LINES), count):
        _forward.lines[number % _MAX_FORWARD_LINES] = number, here
    _forward.count = count


def line() -> str:
    """The user's line. While lines are kept, a backward op gets that of its forward op."""
    wanted = torch_internals.running_autograd_node() if are_kept() else None
    if wanted is not None and callers.is_in_engine():
        number, found = _forward.lines.get(wanted % _MAX_FORWARD_LINES, (None, ""))
        if number == wanted:
            return found
    return callers.line()


def locate(nodes: Sequence[ir.Node], line: str, body: ir.Graph | None = None) -> None:
    """Labels the nodes of one call. If it has a body, they end with a copy of that."""
    known, default = (of_bodies.get(body) if body else None) or [], SourceLine.parse(line)
    for node, own in itertools.zip_longest(reversed(nodes), reversed(known)):
        node.location = own or default


def splice_located(body: ir.Graph, operands: Sequence[ir.Value]) -> list[ir.Value]:
    """Like `splice`, but the copies get the body's lines."""
    with building(copy := ir.Graph()):
        outputs = splice(body, operands)
    locate(copy.nodes, callers.line(), body)
    for node in copy.nodes:
        emit(node)
    return outputs


follow_setting()
