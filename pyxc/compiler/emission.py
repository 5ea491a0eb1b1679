"""Has a worker emit the module for IREE. MLIR's library would add 80 MB to this process."""

from collections.abc import Callable, Mapping, Sequence

from pyxc.compiler.worker import ManagedWorker, WorkerDied
from pyxc.errors import CompileError, CompileKilled, PyxcError
from pyxc.ir import shape_env
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Graph
from pyxc.ir.text import parse, to_text
from pyxc.lower import pipeline
from pyxc.lower.bufferization.globals import Functions

# The module and the guards that its passes left.
_Reply = tuple[str, set[Dim]] | Exception

_worker = ManagedWorker()


def prepare() -> None:
    """Has the worker import the passes while this process is still busy tracing."""
    _worker.prepare(__name__)


def module_to_run(optimized: Graph, backend: pipeline.Backend) -> str:
    return _in_worker(_to_run, to_text(optimized), backend)


def module_to_export(functions: Functions, backend: pipeline.Backend) -> str:
    texts = {name: (to_text(graph), names) for name, (graph, names) in functions.items()}
    return _in_worker(_to_export, texts, backend)


def _to_run(text: str, backend: pipeline.Backend) -> str:
    return pipeline.module_to_run(parse(text), backend)


def _to_export(texts: Mapping[str, tuple[str, Sequence[str]]], backend: pipeline.Backend) -> str:
    functions = {name: (parse(text), names) for name, (text, names) in texts.items()}
    return pipeline.module_to_export(functions, backend)


def _in_worker(emit: Callable[..., str], *arguments: object) -> str:
    env = shape_env.current()
    try:
        reply = _worker.call(_reply_of, emit, env, *arguments)
    except WorkerDied as error:
        kind = CompileKilled if error.was_killed else CompileError
        raise kind(f"the module for IREE could not be emitted: {error}") from None
    if isinstance(reply, Exception):
        raise reply
    source, guards = reply
    if env:
        env.guards |= guards
    return source


def _reply_of(
    emit: Callable[..., str], env: shape_env.ShapeEnv | None, *arguments: object
) -> _Reply:
    try:
        with shape_env.using(env):
            source = emit(*arguments)
        return source, env.guards if env else set()
    except PyxcError as error:
        return error
    except Exception as error:
        # Its arguments may hold parts of the graph, which cannot be pickled.
        return CompileError(f"the module for IREE could not be emitted: {error!r}")
