"""Watches one run of a function's body, to learn what it reads and writes, and from where."""

import random
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.optim import optimizer as optimizers
from torch.overrides import TorchFunctionMode

from pyxc.capture.core import arguments, callers, module_internals, storage, torch_internals
from pyxc.capture.core.nodes import Node, next_serial
from pyxc.capture.core.storage import Layout, Storage, is_on_device, storage_of
from pyxc.capture.execution import scheduler
from pyxc.capture.jit.guards import Guards
from pyxc.capture.jit.hyperparameters import Tape, Traced
from pyxc.capture.jit.reaching import Walk
from pyxc.errors import JitError
from pyxc.support import interrupts
from pyxc.support.weak import WeakKeys, WeakSet

_GRAD = torch.Tensor.grad
_USES_HOST_RNG = (
    "draws random numbers on the host; draw them on the device, or pass them as a tensor"
)


class Watch:
    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        self.guards, self.tape = Guards(), Tape()
        self._may_use_rng = Walk(self.guards, function, arguments).may_use_rng
        # Why the run could not be done again without the body, if that shows only afterwards.
        self.fault: str | None = None
        # The other tensors from outside, and their addresses, which `.data` can change.
        self.tensors: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}
        self._stepping: str | None = None
        # The storages from outside, with the node and the layout that each had at first.
        self.state: dict[Storage, tuple[Node | None, Layout | None]] = {}
        # The storages made inside, with the line that made each.
        self.made = WeakKeys[Storage, str]()
        # By identity: the leaves from outside that may have gradients, and their first ones.
        self.parameters: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}
        self.uses_gradients = False
        # The serial numbers of the nodes that a call made, and the traced floats that it was given.
        self.traced_calls: list[tuple[range, list[Traced]]] = []
        self._first_address = storage.next_address()
        self._on_host = WeakSet[Any]()

    @interrupts.contextmanager
    def running(self) -> Iterator[None]:
        randomness = _host_random_states()
        with (
            optimizers.register_optimizer_step_pre_hook(self._before_step),
            optimizers.register_optimizer_step_post_hook(self._after_step),
            torch.nn.modules.module.register_module_forward_pre_hook(self._before_forward),
            module_internals.watching_modules(self.guards.add_module),
            _refusing_schedulers(),
            scheduler.holding_back(self._refuse_read),
            _Calls(self),
            _Ops(self),
        ):
            try:
                yield
            finally:
                self.tape.finish()
        # Another thread may have used the host's RNG, so blame only code that can reach it.
        if self._may_use_rng and randomness != _host_random_states():
            self.fault = _USES_HOST_RNG

    def note_tensor(self, tensor: torch.Tensor) -> None:
        require_dense(tensor)
        if not is_on_device(tensor) or tensor.untyped_storage().data_ptr() >= self._first_address:
            return
        held = storage_of(tensor)
        if held not in self.state:
            # Two storages may share a node, and only one of them be written between calls.
            held.node = held.node and held.node.twin()
            self.state[held] = held.node, held.layout
        if not (tensor.requires_grad or id(tensor) in self.tensors):
            self.tensors[id(tensor)] = weakref.ref(tensor), tensor.data_ptr()
        is_parameter = tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        if is_parameter and id(tensor) not in self.parameters:
            if tensor.is_leaf:
                self.parameters[id(tensor)] = tensor, tensor.grad
                if tensor.grad is not None:
                    self.note_tensor(tensor.grad)
            elif torch.is_grad_enabled() and not torch_internals.is_weight(tensor):
                _refuse("uses a tensor whose gradient would flow out of it; detach that tensor")

    def note_op(self, op: Any, given: Sequence[Any], run: Callable[[], Any]) -> Any:
        if any(isinstance(each, torch.Generator) for each in given):
            _refuse("draws from a generator on the host; use the device's own")
        is_new = op is torch.ops.aten.lift_fresh.default
        for tensor in arguments.tensors_in(given):
            self.note_tensor(tensor)
            self.require_constant(tensor, is_new)
        results = run()
        for tensor in arguments.tensors_in(results):
            require_dense(tensor)
            if tensor.is_cpu and torch.Tag.nondeterministic_seeded in op.tags:
                _refuse(_USES_HOST_RNG)
            elif tensor.is_cpu:
                self._on_host.add(tensor.untyped_storage())
            elif is_on_device(tensor) and (held := storage_of(tensor)) not in self.state:
                self.made.setdefault(held, callers.line())
        return results

    def require_constant(self, tensor: torch.Tensor, is_new: bool = False) -> None:
        if not tensor.is_cpu or self.tape.holds_count(tensor):
            return
        memory = tensor.untyped_storage()
        # A tensor over numpy's memory cannot be resized.
        if not (memory.resizable() if is_new else memory in self._on_host):
            self._refuse("uses a CPU tensor from outside; pass it in, or move it to the device")

    def _refuse_read(self) -> None:
        self._refuse(
            "needs a tensor's value on the host; return the tensor and read it outside, or give a "
            "distribution validate_args=False"
        )

    def _refuse(self, what: str) -> None:
        """Inside an optimizer's step, blames the optimizer, whose code the user cannot change."""
        _refuse(f"steps {self._stepping}, which computes on the host" if self._stepping else what)

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._stepping = type(optimizer).__name__
        with torch_internals.plain_cpu():
            self.tape.before_step(optimizer, self.guards)

    def _after_step(self, *_: object) -> None:
        self._stepping = None
        self.tape.after_step()

    def _before_forward(self, module: torch.nn.Module, _: object) -> None:
        self.guards.add_module(module)


class _Calls(TorchFunctionMode):
    """Sees Python's own objects: gradients as attributes, and floats before they are converted."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        watch, given = self._watch, [*args, *(kwargs or {}).values()]
        for tensor in arguments.tensors_in(given):
            watch.note_tensor(tensor)
        name = getattr(function, "__name__", None)
        watch.uses_gradients |= getattr(function, "__self__", None) is _GRAD or name == "backward"
        if name in ("item", "__float__") and args[0].is_cpu and watch.tape.holds_count(args[0]):
            return watch.tape.count(args[0])
        if name in ("tolist", "numpy", "__array__"):
            watch.require_constant(args[0])
        first, result = next_serial(), function(*args, **kwargs or {})
        parts = (x for each in given for x in (each if type(each) in (list, tuple) else [each]))
        if traced := [each for each in parts if isinstance(each, Traced)]:
            watch.traced_calls.append((range(first, next_serial()), traced))
        return result


class _Ops(torch_internals.DispatchMode):
    """Sees every op, those of the backward pass and those on the CPU included."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._watch = watch

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [*args, *(kwargs or {}).values()]
        with torch_internals.without_function_modes():
            return self._watch.note_op(op, given, lambda: op(*args, **kwargs or {}))


def require_dense(tensor: torch.Tensor) -> None:
    if tensor.is_sparse:
        _refuse("uses a sparse tensor; call to_dense(), or give the embedding sparse=False")


def _refuse(what: str) -> NoReturn:
    raise JitError(f"pyxc.jit cannot skip a function that, at {callers.line()}, {what}")


@interrupts.contextmanager
def _refusing_schedulers() -> Iterator[None]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        _refuse("steps a scheduler; step it outside, where its new rate is seen")

    kinds: list[Any] = [torch.optim.lr_scheduler.LRScheduler]
    for kind in kinds:
        kinds += kind.__subclasses__()
    originals = {kind: kind.step for kind in kinds if "step" in vars(kind)}
    try:
        for kind in originals:
            kind.step = refuse
        yield
    finally:
        for kind, step in originals.items():
            kind.step = step


def _host_random_states() -> list[Any]:
    _, keys, position, *_ = np.random.get_state()
    return [random.getstate(), np.asarray(keys).tobytes(), position]
