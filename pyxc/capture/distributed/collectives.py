"""The device's kernels for `c10d`'s ops: the CPU's own, on copies."""

import datetime
import functools
import sys
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from pyxc.capture import torch_internals
from pyxc.capture.storage import is_on_device
from pyxc.lower.aten import schemas

# Each writes its first argument. These also read it.
_IN_PLACE = "allreduce_ allreduce_coalesced_ broadcast_ reduce_".split()
_FILLING = """allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_
    reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_ gather_ scatter_
    alltoall_ alltoall_base_ recv_ recv_any_source_""".split()
_WRITING_NOTHING = ["send", "barrier"]

_GROUPS_OWN = datetime.timedelta(0)

_libraries: list[torch.library.Library] = []


class _Work(dist.Work):
    """A call, whose results reach the device in the thread that waits for it."""

    # C++ alone would not keep the Python half of one alive.
    unclaimed: ClassVar[set["_Work"]] = set()
    # DDP's calls in the backward pass that is under way.
    postponed: ClassVar[list["_Work"]] = []

    def __init__(self, op: Any, first: Any, rest: list[Any]) -> None:
        super().__init__()
        self._op, self._first, self._rest = op, first, rest
        self._staged: Any = None
        self._on_cpu: Any = None
        self._done: torch.futures.Future[Any] = torch.futures.Future()
        self.unclaimed.add(self)

    def start(self) -> None:
        is_read = self._op.overloadpacket.__name__ in _IN_PLACE
        self._staged = tree_map_only(torch.Tensor, _copy_of if is_read else _room_for, self._first)
        returned = self._op(self._staged, *tree_map_only(torch.Tensor, _copy_of, self._rest))
        self._on_cpu = dist.Work.unbox(returned[-1] if isinstance(returned, tuple) else returned)

    def wait(self, timeout: datetime.timedelta = _GROUPS_OWN) -> bool:
        self.unclaimed.discard(self)
        if self._on_cpu is None:
            _run_postponed()
        self.finish(timeout)
        return True

    def finish(self, timeout: datetime.timedelta = _GROUPS_OWN) -> None:
        if not self._done.done():
            self._on_cpu.wait(timeout)
            tensors = tree_leaves(self._first)
            for tensor, result in zip(tensors, tree_leaves(self._staged), strict=True):
                if tensor is not result:
                    tensor.data.copy_(result)
            self._done.set_result(tensors)

    def is_completed(self) -> bool:
        return self._on_cpu is not None and self._on_cpu.is_completed() and self.wait()

    def get_future(self) -> Any:
        self.unclaimed.discard(self)
        if self._on_cpu is not None:
            self.wait()
        return self._done

    def _source_rank(self) -> int:
        return int(self._on_cpu._source_rank())


def install() -> None:
    _libraries.append(torch.library.Library("c10d", "IMPL"))
    for name in (*_IN_PLACE, *_FILLING, *_WRITING_NOTHING):
        op = getattr(torch.ops.c10d, name).default
        torch_internals.override(_libraries[-1], op, functools.partial(_kernel, op), "PrivateUse1")


def _kernel(op: Any, *args: Any, **kwargs: Any) -> Any:
    name, (first, *rest) = op.overloadpacket.__name__, schemas.in_order(op, args, kwargs)
    postpones = name == "allreduce_" and torch_internals.is_called_by_backward_engine(
        sys._getframe(1)
    )
    if not postpones:
        _run_postponed()
    if name in _WRITING_NOTHING:
        return op(*tree_map_only(torch.Tensor, _copy_of, [first, *rest]))
    work = _Work(op, first, rest)
    if postpones:
        # Reading each bucket as it fills would cut the backward pass into as many graphs.
        _Work.postponed.append(work)
        torch_internals.after_backward(_run_postponed)
    else:
        work.start()
    return (first, work.boxed()) if schemas.result_count(op) == 2 else work.boxed()


def _run_postponed() -> None:
    """Every rank must make its calls in the same order."""
    works, _Work.postponed = _Work.postponed, []
    for work in works:
        work.start()
    for work in works:
        work.finish()


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().contiguous() if is_on_device(tensor) else tensor


def _room_for(tensor: torch.Tensor) -> torch.Tensor:
    return (
        torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        if is_on_device(tensor)
        else tensor
    )
