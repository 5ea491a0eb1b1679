"""Has a worker emit the module for IREE. MLIR's library would add 80 MB to this process."""

import atexit
import os
import threading

from pyxc.compiler.worker import Worker, WorkerDied
from pyxc.errors import CompileError, CompileKilled, PyxcError
from pyxc.ir import shape_env
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Graph
from pyxc.ir.text import parse, to_text
from pyxc.lower import pipeline

# The module and the guards that its passes left.
_Reply = tuple[str, set[Dim]] | Exception


class _Emitter:
    lock = threading.RLock()
    worker: Worker | None = None


def iree_stablehlo(optimized: Graph, backend: pipeline.Backend) -> str:
    env = shape_env.current()
    request = to_text(optimized), env, backend
    with _Emitter.lock:
        try:
            reply = _ask(*request)
        except WorkerDied:
            # It may have ended for want of work.
            try:
                reply = _ask(*request)
            except WorkerDied as error:
                kind = CompileKilled if error.was_killed else CompileError
                raise kind(f"the module for IREE could not be emitted: {error}") from None
    if isinstance(reply, Exception):
        raise reply
    source, guards = reply
    if env:
        env.guards |= guards
    return source


def _ask(*request: object) -> _Reply:
    # After an interrupt a worker still owes its answer, so only one that has answered is kept.
    worker, _Emitter.worker = _Emitter.worker or Worker(), None
    try:
        source = worker.call(_emit, *request)
    except BaseException:
        worker.stop()
        raise
    _stop()
    _Emitter.worker = worker
    return source


def _emit(text: str, env: shape_env.ShapeEnv | None, backend: pipeline.Backend) -> _Reply:
    try:
        with shape_env.using(env):
            source = pipeline.iree_stablehlo(parse(text), backend)
        return source, env.guards if env else set()
    except PyxcError as error:
        return error
    except Exception as error:
        # Its arguments may hold parts of the graph, which cannot be pickled.
        return CompileError(f"the module for IREE could not be emitted: {error!r}")


def _stop() -> None:
    if _Emitter.worker:
        _Emitter.worker.stop()


def _after_fork() -> None:
    """The worker watches its connection to see its parent die."""
    if _Emitter.worker:
        _Emitter.worker.connection.close()
    _Emitter.lock, _Emitter.worker = threading.RLock(), None


atexit.register(_stop)
os.register_at_fork(after_in_child=_after_fork)
