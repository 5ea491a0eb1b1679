"""The device's kernels for `c10d` ops, which run the CPU kernels on host copies."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from pyxc.capture.core import torch_internals
from pyxc.capture.core.arguments import tensors_in
from pyxc.capture.core.storage import is_on_device
from pyxc.capture.device.distributed.work import Work, finish_all, finish_writes_to, is_idle
from pyxc.lower.aten import schemas

# Each writes its first argument. These also read it.
_IN_PLACE = "allreduce_ allreduce_coalesced_ broadcast_ reduce_".split()
_FILLING = """allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_
    reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_ gather_ scatter_
    alltoall_ alltoall_base_ barrier""".split()
# A short message leaves the rest of the tensor as it was.
_RECEIVING = ["recv_", "recv_any_source_"]
_COALESCED = """all_reduce_coalesced all_reduce_coalesced_ all_gather_into_tensor_coalesced
    reduce_scatter_tensor_coalesced""".split()

_libraries: list[torch.library.Library] = []


def install() -> None:
    _libraries.extend(torch.library.Library(each, "IMPL") for each in ("c10d", "_c10d_functional"))
    for name in (*_IN_PLACE, *_FILLING, *_RECEIVING, "send"):
        op = getattr(torch.ops.c10d, name).default
        torch_internals.override(
            _libraries[0], op, functools.partial(_kernel, op, op), "PrivateUse1"
        )
    for name in _COALESCED:
        single = getattr(torch.ops._c10d_functional, name.replace("_coalesced", "")).default
        torch_internals.override(
            _libraries[1], name, functools.partial(_one_by_one, single), "PrivateUse1"
        )


def _one_by_one(op: Any, tensors: list[torch.Tensor], *settings: Any) -> list[torch.Tensor]:
    """Avoids a shared `Work`, which C++ would wait on again after Python has freed its object."""
    return [op(each, *settings) for each in tensors]


def have_run() -> bool:
    return _watch_barriers.cache_info().currsize > 0


@functools.cache
def _watch_barriers() -> None:
    """Hooks the CPU's barrier, which must also deliver earlier results to the device."""
    op = torch.ops.c10d.barrier.default
    kernel = functools.partial(_kernel, op, torch_internals.cpu_barrier)
    torch_internals.override(_libraries[0], op, kernel, "CPU")


def _kernel(op: Any, on_cpu: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    name, values = op.overloadpacket.__name__, schemas.in_order(op, args, kwargs)
    first, *rest = values
    group = dist.ProcessGroup.unbox(values[schemas.argument_names(op).index("process_group")])
    torch_internals.serve_cpu_tensors(group)
    _watch_barriers()
    if name == "barrier" and is_idle(group):
        return on_cpu(*tree_map_only(torch.Tensor, _room_for, values))
    finish_writes_to(tensors_in(values), group)
    if name == "send":
        return on_cpu(*tree_map_only(torch.Tensor, _copy_of, values))

    # A barrier's tensor only names a device.
    written = [] if name == "barrier" else tensors_in(first)

    def start() -> tuple[list[torch.Tensor], dist.Work]:
        copies = tree_map_only(torch.Tensor, _room_for if name in _FILLING else _copy_of, first)
        if name == "allreduce_" and rest[1].op() == dist.ReduceOp.AVG.value:
            # Gloo cannot average integers. NCCL rounds towards zero, as the copy back will.
            copies = [x if x.is_floating_point() or x.is_complex() else x.double() for x in copies]
        given = [copies, *tree_map_only(torch.Tensor, _copy_of, rest)]
        if name == "_allgather_base_":
            # Gloo wants the parts joined along the first axis, and `SyncBatchNorm` does otherwise.
            given[:2] = (each.view(-1) for each in given[:2])
        returned = on_cpu(*given)
        handle = returned[-1] if isinstance(returned, tuple) else returned
        return tensors_in(copies)[: len(written)], dist.Work.unbox(handle)

    work = Work(written, start, None if name in _RECEIVING else group)
    if name == "allreduce_" and torch_internals.is_called_by_backward_engine(sys._getframe(1)):
        # Reading each bucket as it fills would split the backward pass into one graph for each.
        torch_internals.after_backward(functools.partial(finish_all, group))
    else:
        work.start()
    return (first, work.handle()) if schemas.result_count(op) == 2 else work.handle()


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().contiguous() if is_on_device(tensor) else tensor


def _room_for(tensor: torch.Tensor) -> torch.Tensor:
    if not is_on_device(tensor):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
