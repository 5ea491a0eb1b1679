"""The source lines that each kernel came from. They are kept beside the module, never in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pyxc.ir import prims
from pyxc.ir.graph import Node
from pyxc.ir.locations import SourceLine, source_of

# By the kernel's name. Equal kernels are emitted once, so one may serve unrelated lines.
Origins = dict[str, set[SourceLine]]

_origins: ContextVar[Origins | None] = ContextVar("origins", default=None)


def lines_of(dispatch: Node) -> set[SourceLine]:
    """Those of the ops that were fused into it. One that only moves data has the line it serves."""
    body = dispatch["body"].nodes if dispatch.op is prims.kernel else ()
    work = (x for x in body if x.operands and not x.op.is_layout and x.op is not prims.view)
    lines = {line for node in work if (line := source_of(node.location))}
    return lines or set(filter(None, [source_of(dispatch.location)]))


@contextmanager
def collecting() -> Iterator[Origins]:
    """Collects the lines of the kernels that are emitted inside the block."""
    origins: Origins = {}
    token = _origins.set(origins)
    try:
        yield origins
    finally:
        _origins.reset(token)


def note(name: str, dispatch: Node) -> None:
    if (origins := _origins.get()) is not None:
        origins.setdefault(name, set()).update(lines_of(dispatch))
