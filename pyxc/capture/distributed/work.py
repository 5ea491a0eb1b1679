"""A collective call under way. It runs on copies, which reach the device when it is waited for."""

import datetime
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

_GROUPS_OWN = datetime.timedelta(0)

# Starts the call. It gives the copies that are written, and Gloo's handle.
Start = Callable[[], tuple[Any, dist.Work]]


class Work(dist.Work):
    """`group` is None for a call that does not take its turn among the group's collectives."""

    # C++ alone would not keep the Python half of one alive, and it asks again just after a wait.
    _unclaimed: ClassVar[set["Work"]] = set()
    _last_claimed: ClassVar[deque["Work"]] = deque(maxlen=1)
    _postponed: ClassVar[list["Work"]] = []
    _undelivered: ClassVar[dict[dist.ProcessGroup, list["Work"]]] = {}

    def __init__(self, written: Any, start: Start, group: dist.ProcessGroup | None) -> None:
        super().__init__()
        self._written: list[torch.Tensor] = tree_leaves(written)
        self._start, self._group = start, group
        self._copies: Any = None
        self._on_cpu: Any = None
        self._done: torch.futures.Future[Any] = torch.futures.Future()

    def start(self) -> None:
        self._copies, self._on_cpu = self._start()
        del self._start
        if self._group is not None:
            self._undelivered.setdefault(self._group, []).append(self)

    def postpone(self) -> None:
        self._postponed.append(self)

    @classmethod
    def run_postponed(cls) -> None:
        """Every rank must make its calls in the same order."""
        works, cls._postponed = cls._postponed, []
        for work in works:
            work.start()
        for work in works:
            work._finish_in_turn(_GROUPS_OWN)

    def handle(self) -> Any:
        """What an op returns."""
        self._unclaimed.add(self)
        return self.boxed()

    def wait(self, timeout: datetime.timedelta = _GROUPS_OWN) -> bool:
        self._claim()
        if self._on_cpu is None:
            self.run_postponed()
        self._finish_in_turn(timeout)
        return True

    def is_completed(self) -> bool:
        return self._on_cpu is not None and self._on_cpu.is_completed() and self.wait()

    def get_future(self) -> Any:
        self._claim()
        if self._on_cpu is not None:
            self.wait()
        return self._done

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._written

    def _source_rank(self) -> int:
        return int(self._on_cpu._source_rank())

    def _claim(self) -> None:
        self._unclaimed.discard(self)
        self._last_claimed.append(self)

    def _finish_in_turn(self, timeout: datetime.timedelta) -> None:
        """As on a CUDA stream, the group's earlier collectives end first."""
        queue = self._undelivered.get(self._group, [])  # type: ignore[arg-type]
        while self in queue:
            work = queue.pop(0)
            if not queue:
                del self._undelivered[self._group]  # type: ignore[arg-type]
            work._finish(timeout)
        self._finish(timeout)

    def _finish(self, timeout: datetime.timedelta) -> None:
        if not self._done.done():
            self._on_cpu.wait(timeout)
            for tensor, copy in zip(self._written, tree_leaves(self._copies), strict=True):
                if tensor is not copy:
                    tensor.data.copy_(copy)
            self._copies = None
            self._done.set_result(self._written)
