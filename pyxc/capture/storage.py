"""What a device tensor's memory holds. All views of the memory share one `Storage`."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from pyxc.capture import torch_internals
from pyxc.capture.nodes import Node
from pyxc.errors import PyxcError

NAME = "pyxc"

# Sizes, strides and dtype.
Layout = tuple[Sequence[int], tuple[int, ...], torch.dtype]

# Held while recording and while running, so that threads take turns.
lock = threading.RLock()


class Storage:
    """`node` holds the contents, in the shape that their producer gave them, or None if unset.

    `layout` says how that node's elements lie in the memory, which they fill exactly.
    """

    __slots__ = (
        "__weakref__",
        "before",
        "is_lost",
        "is_weight",
        "layout",
        "node",
        "size",
        "was_changed",
    )

    def __init__(self, size: int) -> None:
        self.size = size
        self.node: Node | None = None
        self.layout: Layout | None = None
        # While the storage is pending: the node and layout that it last held.
        self.before: tuple[Node | None, Layout | None] | None = None
        self.is_lost = False
        self.is_weight = False
        self.was_changed = False

    def assign(self, node: Node, layout: Layout) -> None:
        if self.node is not None:
            self.was_changed = True
        if node.buffer is not None:
            self.before = None
        elif self.before is None:
            self.before = (self.node, self.layout)
            pending.add(self)
        self.node = node
        self.layout = layout

    def lose(self) -> None:
        self.node = self.layout = None
        self.is_lost = True

    def require_not_lost(self) -> None:
        """Call this before taking a missing node for memory that was never written."""
        if self.is_lost:
            raise PyxcError("this tensor has no value: the step that was to compute it failed")


class _PendingWork:
    """What the next cut must compute. Weak references let dead work go."""

    def __init__(self) -> None:
        self._storages: list[weakref.ref[Storage]] = []
        self._sweep_at = 0
        # Calls that check their data must run even if nothing uses their results.
        self.checks: list[Node] = []
        # Nodes whose scalars are inputs from the start, by serial number.
        self.hyperparameters: list[range] = []
        self.has_gradients = False
        # How many are under way: a fallback may cut in the middle of one.
        self.backward_passes = 0
        self.clear()

    def add(self, storage: Storage) -> None:
        self._storages.append(weakref.ref(storage))
        if len(self._storages) > self._sweep_at:
            self._storages = [weakref.ref(each) for each in self.storages()]
            self._sweep_at = 4096 + 2 * len(self._storages)

    def storages(self) -> list[Storage]:
        alive = (reference() for reference in self._storages)
        return list({each: None for each in alive if each is not None and each.before is not None})

    def clear(self) -> None:
        self._storages = []
        self._sweep_at = 4096
        self.checks = []
        self.hyperparameters = []
        self.has_gradients = False


pending = _PendingWork()


class _Addresses:
    """PyTorch tells storages apart by address, so each gets its own, far from real memory."""

    next = 1 << 56
    device: torch.device


def use_device(device: torch.device) -> None:
    _Addresses.device = device


def give_address(memory: Any, size: int) -> None:
    address = _Addresses.next
    _Addresses.next = address + (size | 63) + 1
    torch_internals.set_address(memory, address, _Addresses.device, size)


def new_tensor(layout: Layout, size: int, is_contiguous: bool) -> tuple[torch.Tensor, Storage]:
    """A device tensor on a new storage of `size` bytes."""
    shape, strides, dtype = layout
    tensor = torch_internals.create_empty_tensor(shape, dtype)
    memory: Any = tensor.untyped_storage()
    give_address(memory, size)
    memory.pyxc_storage = storage = Storage(size)
    if not is_contiguous:
        tensor.as_strided_(shape, strides)
    return tensor, storage


def storage_of(tensor: torch.Tensor) -> Storage:
    try:
        return tensor.untyped_storage().pyxc_storage  # type: ignore[attr-defined, no-any-return]
    except AttributeError:
        raise PyxcError(f"this tensor's memory on {tensor.device} was not made by pyxc") from None


def is_on_device(tensor: torch.Tensor) -> bool:
    return tensor.device.type == NAME
