"""The life cycle of a managed worker process."""

import os
import signal

import pytest

from pyxc.compiler.worker import ManagedWorker, Worker, WorkerDied
from tests.helpers import run_python


@pytest.fixture
def worker():
    managed = ManagedWorker()
    yield managed
    managed.close()


def test_a_worker_is_reused_until_it_dies(worker):
    first = worker.call(os.getpid)
    assert worker.call(os.getpid) == first
    os.kill(first, signal.SIGKILL)
    assert worker.call(os.getpid) != first
    with pytest.raises(WorkerDied, match="status 3"):
        worker.call(os._exit, 3)


def test_the_reply_to_an_interrupted_call_is_not_given_to_the_next(worker, monkeypatch):
    def interrupted(self, function, *arguments):
        self.connection.send((function, arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Worker, "call", interrupted)
        with pytest.raises(KeyboardInterrupt):
            worker.call(abs, -1)
    assert worker.call(abs, -2) == 2


def test_a_closed_worker_does_not_restart(worker):
    pid = worker.call(os.getpid)
    worker.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    with pytest.raises(WorkerDied, match="ending"):
        worker.call(os.getpid)


def test_a_forked_child_starts_its_own_worker_and_leaves_its_parents_alone():
    program = """
import os, sys
from pyxc.compiler.worker import ManagedWorker
worker = ManagedWorker()
first = worker.call(os.getpid)
if not os.fork():
    sys.exit(worker.call(os.getppid) != os.getpid())
print(os.wait()[1], worker.call(os.getpid) == first)
"""
    assert run_python("-c", program).strip() == "0 True"
