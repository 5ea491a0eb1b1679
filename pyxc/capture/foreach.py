"""The `_foreach` ops. Optimizers use them, so their scalars are inputs from the start."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyxc.capture import torch_internals
from pyxc.capture.nodes import next_serial
from pyxc.capture.recorder import Recorder
from pyxc.capture.storage import is_on_device, lock, pending
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import aten, required_lowering
from pyxc.lower.aten.schemas import Overload

# What the usual optimizers call for each tensor. These are recorded without the dispatcher.
_FOR_EACH_TENSOR = {
    aten._foreach_add_.Scalar: aten.add_.Scalar,
    aten._foreach_add_.List: aten.add_.Tensor,
    aten._foreach_mul_.Scalar: aten.mul_.Scalar,
    aten._foreach_div_.ScalarList: aten.div_.Scalar,
    aten._foreach_lerp_.Scalar: aten.lerp_.Scalar,
    aten._foreach_addcmul_.Scalar: aten.addcmul_.default,
    aten._foreach_addcdiv_.ScalarList: aten.addcdiv_.default,
}


def kernel_for(op: Overload) -> Callable[..., Any]:
    loop, single = torch_internals.composite_kernel(op), _FOR_EACH_TENSOR.get(op)
    record = single and Recorder(single, required_lowering(single))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with lock:
            first, values, results = next_serial(), schemas.in_order(op, args, kwargs), None
            if record and _are_plain(values):
                columns = (
                    each if type(each) is list else itertools.repeat(each) for each in values
                )
                for row in zip(*columns, strict=False):
                    record(*row)
                torch.autograd.graph.increment_version(values[0])
            else:
                results = loop(*args, **kwargs)
            if next_serial() > first + 1:
                pending.hyperparameters.append(range(first, next_serial()))
            return results

    return kernel


def _are_plain(values: Sequence[Any]) -> bool:
    """Whether the lists match, and PyTorch would have nothing to add to the calls."""
    lists = [each for each in values if type(each) is list]
    tensors = [x for each in lists if each and isinstance(each[0], torch.Tensor) for x in each]
    return (
        len({len(each) for each in lists}) == 1
        and bool(tensors)
        and all(map(is_on_device, tensors))
        and all(x.is_floating_point() and not (x.is_neg() or x.is_inference()) for x in tensors)
    )
