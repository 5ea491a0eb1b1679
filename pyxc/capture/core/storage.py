"""What a device tensor's memory holds. All views of the memory share one `Storage`."""

import _thread
import math
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from pyxc.capture.core.nodes import Node, next_serial
from pyxc.capture.core.torch_internals import create_empty_tensor, memory_at, swap_memory
from pyxc.errors import PyxcError

NAME = "pyxc"

# Sizes, strides and dtype.
Layout = tuple[Sequence[int], tuple[int, ...], torch.dtype]


class _Lock(_thread.RLock):  # type: ignore[misc]
    """Held while recording and while running, so that threads take turns."""

    __slots__ = ("_thread",)

    def __init__(self) -> None:
        class Thread(threading.local):
            enter, is_refused = self.acquire, False

        self._thread: Any = Thread()

    # In a method written in Python, an interrupt could come just after the lock is taken.
    __enter__: Any = property(operator.attrgetter("_thread.enter"))
    is_refused: Any = property(operator.attrgetter("_thread.is_refused"))

    def refuse_this_thread(self) -> None:
        """For the one that runs programs, which the lock's holder may be waiting for."""
        self._thread.enter, self._thread.is_refused = _refuse, True


def _refuse() -> None:
    raise PyxcError("a finalizer that runs beside a compiled program cannot use the device")


lock = _Lock()


class Version:
    """Stands for a weight's present contents. It dies when the weight is written or freed."""

    __slots__ = ("__weakref__",)


# What a storage held before it existed.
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
    # While the storage is pending: the node and layout that it held at the last cut.
    before: tuple[Node | None, Layout | None] | None = None
    # Only weights have one.
    version: Version | None = None
    # Raises the reason why there is no node, if that is a failure.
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
        """Returns to the contents of the last cut."""
        if self.before is not None:
            self.restore(*self.before)

    def require_not_lost(self) -> None:
        """Call this before taking a missing node for memory that was never written."""
        if self.on_missing:
            self.on_missing()


class Overwrite(NamedTuple):
    """What a storage held before a write, which `serial` places among the recorded calls."""

    storage: weakref.ref[Storage]
    node: Node
    layout: Layout | None
    serial: int
    thread: threading.Thread


@dataclass(eq=False)
class BackwardPass:
    """The serial numbers between which a thread computed gradients."""

    thread: threading.Thread
    start: int
    stop: float = math.inf


class _PendingWork:
    """What the next cut must compute. Weak references let dead work go."""

    def __init__(self) -> None:
        self._storages: list[weakref.ref[Storage]] = []
        self._sweep_at = 4096
        # Calls that check their data must run even if nothing uses their results.
        self.checks: dict[Node, threading.Thread] = {}
        # The writes since the first of those, in case one fails.
        self.overwritten: list[Overwrite] = []
        # Nodes whose scalars are inputs from the start, by serial number.
        self.hyperparameters: list[range] = []
        self.backward_passes: list[BackwardPass] = []

    def add(self, storage: Storage) -> None:
        if len(self._storages) >= self._sweep_at:
            self._storages = [weakref.ref(each) for each in self.storages()]
            self._sweep_at = 4096 + 2 * len(self._storages)
        self._storages.append(weakref.ref(storage))

    def note_overwrite(self, storage: Storage, node: Node, layout: Layout | None) -> None:
        if node.serial < next(reversed(self.checks)).serial:
            thread = threading.current_thread()
            self.overwritten.append(
                Overwrite(weakref.ref(storage), node, layout, next_serial(), thread)
            )

    def storages(self) -> list[Storage]:
        alive = (reference() for reference in self._storages)
        return list({each: None for each in alive if each is not None and each.before is not None})

    @property
    def is_empty(self) -> bool:
        return not (self._storages or self.checks or self.backward_passes)

    def forget(self, serial: int) -> None:
        """Drops what is kept about the work before `serial`, which is done or undone."""
        self._storages = [weakref.ref(each) for each in self.storages()]
        self.checks = {check: by for check, by in self.checks.items() if check.serial > serial}
        later = [write for write in self.overwritten if write.serial > serial]
        self.overwritten = later if self.checks else []
        self.hyperparameters = [each for each in self.hyperparameters if each.stop > serial]
        self.backward_passes = [each for each in self.backward_passes if each.stop > serial]


pending = _PendingWork()


class _Addresses:
    """PyTorch tells storages apart by address, so each gets its own, far from real memory."""

    def __init__(self) -> None:
        self.next = 1 << 56
        self.device: torch.device | None = None


_addresses = _Addresses()


def use_device(device: torch.device) -> None:
    _addresses.device = device


def next_address() -> int:
    """Storages that are made later have this address or a higher one."""
    return _addresses.next


def give_address(memory: Any, size: int) -> None:
    address = _addresses.next
    _addresses.next = address + (size | 63) + 1
    swap_memory(memory, memory_at(address, _addresses.device, size))


def new_tensor(
    layout: Layout, size: int, is_contiguous: bool, node: Node | None = None
) -> torch.Tensor:
    """A device tensor on a new storage of `size` bytes, which holds the pending `node`, if any."""
    shape, strides, dtype = layout
    tensor = create_empty_tensor(shape, dtype)
    memory: Any = tensor.untyped_storage()
    address = _addresses.next
    _addresses.next = address + (size | 63) + 1
    swap_memory(memory, memory_at(address, _addresses.device, size))
    memory.pyxc_storage = storage = Storage()
    storage.size = size
    if node is not None:
        # What `assign` comes to on a new storage, in half the time.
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
    return tensor.device == _addresses.device
