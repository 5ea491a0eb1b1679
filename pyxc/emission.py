"""Has a worker emit the module for IREE. MLIR's library would add 80 MB to this process."""

import atexit
import os
import threading

from pyxc import pipeline
from pyxc.errors import CompileError
from pyxc.ir.graph import Graph
from pyxc.ir.text import parse, to_text
from pyxc.worker import Worker, WorkerDied


class _Emitter:
    lock = threading.RLock()
    worker: Worker | None = None


def iree_stablehlo(optimized: Graph, target: str, last_resort: bool) -> str:
    text = to_text(optimized)
    with _Emitter.lock:
        try:
            source = _ask(text, target, last_resort)
        except WorkerDied:
            # It may have ended for want of work.
            try:
                source = _ask(text, target, last_resort)
            except WorkerDied as error:
                raise CompileError(f"the module for IREE could not be emitted: {error}") from None
    if isinstance(source, Exception):
        raise source
    return source


def _ask(*request: object) -> str | Exception:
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


def _emit(text: str, target: str, last_resort: bool) -> str | Exception:
    try:
        return pipeline.iree_stablehlo(parse(text), target, last_resort)
    except Exception as error:
        return error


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
