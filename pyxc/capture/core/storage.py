"""What a device tensor's memory holds. All views of the memory share one `Storage`."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyxc.capture.core.native_internals import memory_at, swap_memory
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.state import device_state, pending
from pyxc.capture.core.torch_internals import create_empty_tensor
from pyxc.errors import PyxcError

NAME = "pyxc"

# Sizes, strides and dtype.
Layout = tuple[Sequence[int], tuple[int, ...], torch.dtype]


class Version:
    """Stands for a weight's present contents. It dies when the weight is written or freed."""

    __slots__ = ("__weakref__",)


# The value of `Storage.before` for a storage that was created since the last flush.
_NOTHING = (None, None)


def _raise_freed() -> None:
    raise RuntimeError("this tensor's storage was freed, by resizing it to 0 bytes")


class Storage:
    """`node` holds the contents, in the shape that their producer gave them, or None if unset.

    `layout` says how that node's elements lie in the memory, which they fill exactly.
    """

    # Most storages are temporaries that never set the rest, so these defaults save time.
    size: int = 0
    node: Node | None = None
    layout: Layout | None = None
    # While the storage is pending: the node and layout that it held at the last flush.
    before: tuple[Node | None, Layout | None] | None = None
    # Only weights have one.
    version: Version | None = None
    # Set if the node is missing because of a failure. Calling it raises that error.
    on_missing: Callable[[], None] | None = None
    was_changed = False

    def assign(self, node: Node, layout: Layout) -> None:
        if self.node is not None:
            self.was_changed = True
            if pending.checks:
                pending.note_overwrite(self, self.node, self.layout)
        self.restore(node, layout)

    def restore(self, node: Node | None, layout: Layout | None) -> None:
        """Sets the contents, in a way that a failed check does not undo."""
        if self.version is not None:
            if node is not None:
                node.weight = weakref.ref(self)
            self.version = Version()
        if node is None or node.buffer is not None:
            self.before = None
        elif self.before is None:
            pending.add(self)
            # No call follows, so no interrupt leaves these half set.
            self.before = (self.node, self.layout)
        if node is not None and layout is not None:
            node.is_shared, node.strides = node.strides is not None, layout[1]
        self.node = node
        self.layout = layout

    def resize(self, size: int) -> None:
        """Drops the contents, in a way that a failed check does not undo."""
        self.size = size
        self.was_changed |= self.node is not None
        self.restore(None, None)
        if not size or self.on_missing is _raise_freed:
            self.on_missing = None if size else _raise_freed
        pending.overwritten = [each for each in pending.overwritten if each.storage() is not self]

    def undo(self) -> None:
        """Restores the contents that it held at the last flush."""
        if self.before is not None:
            self.restore(*self.before)

    def require_not_lost(self) -> None:
        """Raises if the contents were lost. Call it before reading a missing node as zeros."""
        if self.on_missing:
            self.on_missing()


def use_device(device: torch.device) -> None:
    device_state.device = device


def next_address() -> int:
    """Storages that are made later have this address or a higher one."""
    return device_state.next_address


def give_address(memory: Any, size: int) -> None:
    address = device_state.next_address
    device_state.next_address = address + (size | 63) + 1
    swap_memory(memory, memory_at(address, device_state.device, size))


def new_tensor(
    layout: Layout, size: int, is_contiguous: bool, node: Node | None = None
) -> torch.Tensor:
    """A device tensor on a new storage of `size` bytes, which holds the pending `node`, if any."""
    shape, strides, dtype = layout
    tensor = create_empty_tensor(shape, dtype)
    memory: Any = tensor.untyped_storage()
    address = device_state.next_address
    device_state.next_address = address + (size | 63) + 1
    swap_memory(memory, memory_at(address, device_state.device, size))
    memory.pyxc_storage = storage = Storage()
    storage.size = size
    if node is not None:
        # This inlines `assign` for a new storage, which halves its cost.
        storage.node, storage.layout, storage.before = node, layout, _NOTHING
        node.strides = strides
        pending.add(storage)
    if not is_contiguous:
        tensor.as_strided_(shape, strides)
    return tensor


def storage_of(tensor: torch.Tensor) -> Storage:
    try:
        return tensor.untyped_storage().pyxc_storage  # type: ignore[attr-defined, no-any-return]
    except AttributeError:
        raise PyxcError(f"this tensor's memory on {tensor.device} was not made by pyxc") from None


def is_on_device(tensor: torch.Tensor) -> bool:
    return tensor.device == device_state.device
