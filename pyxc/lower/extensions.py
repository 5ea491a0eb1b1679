"""What users have registered through `pyxc.extend`.

Their functions run only in their own process, where closures and a notebook's cells work. A worker
gets the graph that they leave.
"""

import functools
import traceback
from collections.abc import Callable
from typing import Any

from pyxc.errors import IRError, PyxcError
from pyxc.ir.graph import Graph
from pyxc.ir.locations import blame, location_of
from pyxc.ir.rewrite import Pass
from pyxc.ir.verifier import verify
from pyxc.support import interrupts

# By name, in the order in which they run.
passes: dict[str, Pass] = {}
# The custom ops that have lowerings, by their names in the IR.
lowered_ops: dict[str, Any] = {}
# Functions of PyTorch's own ops, by the custom op that each stands for.
decompositions: dict[Any, Callable[..., Any]] = {}
# Each clears a cache of what earlier extensions gave.
on_change: list[Callable[[], object]] = []
# For the caches that take it as a part of their key.
changes = 0


class PassFailed(IRError):
    """A user's pass raised an error, or gave a graph that is not valid."""


def note_change() -> None:
    global changes
    changes += 1
    for clear in on_change:
        clear()


def calls_custom_ops(graph: Graph) -> bool:
    return bool(lowered_ops) and any(node.op.name in lowered_ops for node in graph.walk())


def checked(transform: Pass) -> Pass:
    """The same pass, but any fault of it is an error that names it."""
    name = transform.__name__

    @functools.wraps(transform)
    def run(graph: Graph) -> Graph:
        interface = _interface(graph)
        try:
            result = transform(graph)
            if not isinstance(result, Graph):
                raise IRError(f"it returned {type(result).__name__}, and not a graph")
            if _interface(result) != interface:
                raise IRError("it changed the graph's inputs, outputs or parameters")
            verify(result)
        except Exception as error:
            interrupts.pass_on(error)
            failure = PassFailed(f"the pass {name} failed: {describe(error, transform)}")
            blame(failure, location_of(error))
            raise failure from error
        return result

    return run


def _interface(graph: Graph) -> object:
    return graph.input_types, graph.output_types, graph.parameters


def describe(error: Exception, function: Callable[..., Any]) -> str:
    """An error of a user's function, with its line, since a warning has no traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    lines = [f" ({file}:{each.lineno})" for each in frames if each.filename == file]
    kind = "" if isinstance(error, PyxcError) else f"{type(error).__name__}: "
    return "".join([kind, str(error), *lines[-1:]])
