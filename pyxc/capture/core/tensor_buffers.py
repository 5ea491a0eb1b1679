"""Buffers as CPU tensors, and CPU tensors as buffers, without a copy where none is needed."""

import numpy as np
import torch

from pyxc.ir.dtypes import Array, DType
from pyxc.lower.aten.promotion import IR_DTYPES, TORCH_DTYPES
from pyxc.runtime.buffers import ALIGNMENT, Block, Buffer


class TensorBuffer(Buffer):
    """Holds a tensor that nothing will write. It is laid out for IREE only if IREE reads it."""

    __slots__ = ("_block",)

    def __init__(self, tensor: torch.Tensor) -> None:
        memory = tensor.untyped_storage()
        # Memory that PyTorch did not allocate is another buffer's, and is reused when that dies.
        if not memory.resizable() or memory.nbytes() != tensor.nbytes:
            tensor = tensor.clone()
        self.shape = tuple(tensor.shape)
        self.dtype = IR_DTYPES[tensor.dtype].numpy
        self.twin = tensor
        self._pool = self.on_gpu = self.charge = None
        self._block: Block | None = None

    @property
    def block(self) -> Block:  # type: ignore[override]
        if self._block is None:
            rows = self.twin.contiguous()
            if rows.numel() and rows.data_ptr() % ALIGNMENT == 0:
                self._block = Block.around(bytes_of(rows))
            else:
                self._block = Block(max(rows.nbytes, rows.itemsize))
                self._block.bytes[: rows.nbytes] = bytes_of(rows)
        return self._block


def tensor_of(buffer: Buffer) -> torch.Tensor:
    """It must not be written, nor kept longer than the buffer."""
    if buffer.twin is None:
        array = buffer.array
        dtype = TORCH_DTYPES[DType.of(array)]
        if array.size:
            buffer.twin = from_array(array, dtype).view(buffer.shape)
        else:
            buffer.twin = torch.empty(buffer.shape, dtype=dtype, device="cpu")
    return buffer.twin  # type: ignore[no-any-return]


def from_array(array: Array, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(array.reshape(-1).view(np.uint8)).view(dtype)


def bytes_of(contiguous: torch.Tensor) -> Array:
    flat = contiguous.detach().as_strided([contiguous.numel()], [1])
    return flat.view(torch.uint8).numpy()
