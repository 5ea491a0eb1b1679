"""A collective in flight. It runs on host copies, which are uploaded when it is waited for."""

import datetime
import itertools
import sys
import types
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from pyxc.capture.core import layouts, torch_internals
from pyxc.capture.core.storage import is_on_device

_GROUPS_OWN = datetime.timedelta(0)
_PLAIN_HOOKS = "torch.distributed.algorithms.ddp_comm_hooks.default_hooks"

# Starts the call. It gives the copies that are written, and Gloo's handle.
Start = Callable[[], tuple[list[torch.Tensor], dist.Work]]

# Each group's collectives whose results have not reached the device, in the order of their calls.
# As on a CUDA stream, none ends before those ahead of it.
_queues: dict[dist.ProcessGroup | None, list["Work"]] = {}


class Work(dist.Work):
    """`group` is None for a call that is not ordered with the group's collectives."""

    # A C++ reference does not keep the Python object alive, and C++ uses it again just after a
    # wait. These hold it until then.
    _unclaimed: ClassVar[set["Work"]] = set()
    _last_claimed: ClassVar[deque["Work"]] = deque(maxlen=1)

    def __init__(
        self, written: list[torch.Tensor], start: Start, group: dist.ProcessGroup | None
    ) -> None:
        super().__init__()
        self._written, self._group = written, group
        # The caller may give those tensors other strides, or other memory, before it waits.
        self._targets = [each.data for each in written]
        self._start: Start | None = start
        self._copies: list[torch.Tensor] = []
        self._on_cpu: Any = None
        self._done: torch.futures.Future[Any] = torch.futures.Future()
        if group is not None:
            _queues.setdefault(group, []).append(self)

    def handle(self) -> Any:
        """What an op returns."""
        self._unclaimed.add(self)
        return self.boxed()

    def start(self) -> None:
        """Starts those ahead of it too, since every rank must make its calls in one order."""
        for work in self._in_turn():
            if work._start is not None:
                start, work._start = work._start, None
                try:
                    work._copies, work._on_cpu = start()
                except BaseException as error:
                    # Abandon the later calls too, or they would pair with the wrong calls on other
                    # ranks.
                    for each in [work, *(e for e in _queues.get(work._group, []) if e._start)]:
                        each._abandon(error)
                    raise

    def finish(self, timeout: datetime.timedelta = _GROUPS_OWN) -> None:
        self.start()
        for work in self._in_turn():
            work._deliver(timeout)

    def wait(self, timeout: datetime.timedelta = _GROUPS_OWN) -> bool:
        self._claim()
        self.finish(timeout)
        return True

    def is_completed(self) -> bool:
        has_ended = self._done.done() or (self._on_cpu is not None and self._on_cpu.is_completed())
        return has_ended and self.wait()

    def get_future(self) -> Any:
        self._claim()
        if self._group is not None and _only_ddp_waits(sys._getframe(1)):
            # Gloo's threads work on it meanwhile. DDP queues its own wait after this one.
            torch_internals.after_backward(self.finish)
        elif self._start is None:
            self.finish()
        return self._done

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._written

    def _source_rank(self) -> int:
        return int(self._on_cpu._source_rank())

    source_rank = _source_rank

    def _abandon(self, cause: BaseException) -> None:
        self._start = None
        self._leave_queue()
        self._done.set_exception(RuntimeError(f"this collective never started: {cause!r}"))

    def _claim(self) -> None:
        self._unclaimed.discard(self)
        self._last_claimed.append(self)

    def _in_turn(self) -> list["Work"]:
        queue = _queues.get(self._group, [])
        return queue[: queue.index(self) + 1] if self in queue else [self]

    def _deliver(self, timeout: datetime.timedelta) -> None:
        if self._done.done():
            self._done.wait()  # Raises if it was abandoned.
            return
        try:
            self._on_cpu.wait(timeout)
        except RuntimeError:
            # After a time-out it stays in the queue, so that it can be waited for again.
            if self._on_cpu.is_completed():
                self._leave_queue()
            raise
        for target, copy in zip(self._targets, self._copies, strict=True):
            if is_on_device(target):
                target.copy_(copy)
        self._copies = []
        if self._group is not None:
            # Gloo's handle would keep the group's connections open.
            self._on_cpu = None
        self._leave_queue()
        self._done.set_result(self._written)

    def _leave_queue(self) -> None:
        group, self._group = self._group, None
        if group is not None:
            _queues[group].remove(self)
            if not _queues[group]:
                del _queues[group]


def _only_ddp_waits(caller: types.FrameType) -> bool:
    """Whether a future goes to DDP, in a backward pass, through no hooks but PyTorch's plain ones.

    Any other code might wait for it at once, and then no thread would be left to deliver it.
    """
    while caller.f_globals.get("__name__") == _PLAIN_HOOKS and caller.f_back:
        caller = caller.f_back
    return torch_internals.is_called_by_backward_engine(caller)


def is_idle(group: dist.ProcessGroup) -> bool:
    return group not in _queues


def finish_all(group: dist.ProcessGroup) -> None:
    if not is_idle(group):
        _queues[group][-1].finish()


def finish_writes_to(tensors: list[torch.Tensor], group: dist.ProcessGroup) -> None:
    """Ends the group's collectives that write to these tensors' memory."""
    extents = _extents(tensors)
    for work in reversed(_queues.get(group, [])):
        pairs = itertools.product(extents, _extents(work._targets))
        if any(max(a.start, b.start) < min(a.stop, b.stop) for a, b in pairs):
            return work.finish()
    return None


def _extents(tensors: list[torch.Tensor]) -> list[range]:
    """The addresses that each device tensor spans."""
    return [
        range(x.data_ptr(), x.data_ptr() + layouts.span(x.shape, x.stride()) * x.itemsize)
        for x in filter(is_on_device, tensors)
    ]
