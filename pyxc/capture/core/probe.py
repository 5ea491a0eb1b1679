"""Asks the CPU kernel what a call returns, by running it once on tensors of zeros.

Meta kernels accept calls that the CPU refuses, and differ from it in strides and dtypes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from pyxc.capture.core import arguments, layouts, torch_internals
from pyxc.capture.core.storage import Storage, is_on_device, storage_of
from pyxc.errors import Unsupported
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import ProbeValue, aten
from pyxc.lower.aten.schemas import Overload
from pyxc.runtime.buffers import ALIGNMENT, Block
from pyxc.support import interrupts

_SMALL_K = 2
# For each matmul: the position of its first operand, and the K axis of its second.
_MATMULS = {aten.mm.default: (0, -2), aten.bmm.default: (0, -2), aten.addmm.default: (1, -2)}


def infer_outputs(
    op: Overload, values: Sequence[Any], fill: ProbeValue
) -> list[torch.Tensor | None]:
    """Stand-ins for the call's results. It raises what the CPU raises for such arguments."""
    try:
        with torch_internals.plain_cpu(), _unchanged_generators(values):
            # The meta kernels of pyxc's own ops are exact, and much faster than their loops.
            # A custom op may have no CPU kernel, or one that refuses zeros.
            by_meta = op.namespace == "pyxc" or schemas.is_custom(op)
            stand_in = _on_meta if by_meta else _StandIns(values, fill)
            stand_ins = arguments.moved_to_cpu(stand_in, values)
            results = arguments.call(op, _with_small_k(op, stand_ins))
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        raise Unsupported("whether it fails depends on a matrix's values") from None
    except (RuntimeError, IndexError) as error:
        interrupts.pass_on(error)
        if "not resizable" in str(error):
            raise Unsupported("it makes one of its operands larger") from None
        if any(each.dtype in (torch.bool, torch.uint8) for each in arguments.indices(op, values)):
            raise Unsupported("whether its shapes agree depends on a mask's values") from None
        raise
    return listed_results(op, values, results)


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _with_small_k(op: Overload, values: list[Any]) -> list[Any]:
    """Shrinks a matmul's K, which affects no result type if both operands agree on it."""
    if op not in _MATMULS:
        return values
    first, axis = _MATMULS[op]
    x, y = values[first : first + 2]
    if min(x.dim(), y.dim()) < 2 or x.shape[-1] != y.shape[axis] or x.shape[-1] <= _SMALL_K:
        return values
    short = x.narrow(-1, 0, _SMALL_K), y.narrow(axis, 0, _SMALL_K)
    return [*values[:first], *short, *values[first + 2 :]]


def listed_results(op: Overload, values: Sequence[Any], results: Any) -> list[torch.Tensor | None]:
    if results is None:
        return []
    listed = list(results) if isinstance(results, list | tuple) else [results]
    # A backward kernel may return more than it was asked for.
    names = schemas.argument_names(op)
    if "output_mask" in names:
        wanted = values[names.index("output_mask")]
        return [each if keep else None for each, keep in zip(listed, wanted, strict=True)]
    return listed


class _StandIns:
    """Makes constant-filled CPU tensors that alias each other as the device tensors do."""

    def __init__(self, values: Sequence[Any], fill: ProbeValue) -> None:
        self._fill = fill
        self._made: dict[int, torch.Tensor] = {}
        extents: dict[Storage, list[int]] = defaultdict(list)
        for tensor in filter(is_on_device, arguments.tensors_in(values)):
            first = int(tensor.storage_offset()) * tensor.itemsize
            size = layouts.span(tensor.shape, tensor.stride()) * tensor.itemsize
            extents[storage_of(tensor)] += [first, first + size]
        self._memory = {storage: _zeros(min(ends), max(ends)) for storage, ends in extents.items()}

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in self._made:
            twin = torch.empty(0, dtype=tensor.dtype, device="cpu")
            if tensor.numel():
                first, memory = self._memory[storage_of(tensor)]
                offset = tensor.storage_offset() - first // tensor.itemsize
                twin.set_(memory.untyped_storage(), offset, tensor.shape, tensor.stride())
                if self._fill == "identity":
                    torch.atleast_2d(twin).diagonal(0, -2, -1).fill_(1)
                elif self._fill:
                    twin.fill_(self._fill)
            else:
                twin.as_strided_(tensor.shape, tensor.stride())
            self._made[id(tensor)] = twin
        return self._made[id(tensor)]


def _zeros(first: int, stop: int) -> tuple[int, torch.Tensor]:
    """Memory for a range of a storage's bytes, and where it starts.

    It is aligned as PyTorch's own is, which some kernels need.
    """
    first -= first % ALIGNMENT
    size = stop - first + ALIGNMENT - stop % ALIGNMENT
    # These zeros cost nothing until they are touched.
    return first, torch.from_numpy(Block(size, np.zeros).bytes)


@interrupts.contextmanager
def _unchanged_generators(values: Sequence[Any]) -> Iterator[None]:
    given = [value for value in values if isinstance(value, torch.Generator)]
    states = [(each, each.get_state()) for each in [torch.default_generator, *given]]
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)
