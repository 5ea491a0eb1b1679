"""The wrapper module that `torch.export` traces instead of the model.

On its own, `torch.export` drops an assignment to anything but a buffer of the root, leaves fake
tensors in the model's objects, and treats the tensors of a module that a function only refers to as
constants.
"""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from pyxc.capture.core import module_internals, torch_internals, tracing_internals
from pyxc.capture.fx.exporting import training
from pyxc.capture.fx.exporting.snapshots import Pair, Snapshot
from pyxc.capture.fx.exporting.state import changes_in, is_dense
from pyxc.capture.fx.exporting.training import Step, Training
from pyxc.errors import ExportError

_OWNER = "pyxc_owner"
# It is followed by a path in hexadecimal, since a buffer's name may hold no dot.
_PLAIN_STATE = "pyxc_state_"

# By their ids.
Tensors = dict[int, torch.Tensor]


def plain_name(target: str) -> str:
    """A weight's name in the user's own module."""
    if target.startswith(_PLAIN_STATE):
        path, dot, inner = target.removeprefix(_PLAIN_STATE).partition(".")
        return bytes.fromhex(path).decode() + dot + inner
    return target.removeprefix(f"{_OWNER}.")


@dataclass
class Known:
    """What the traces of all entry points have shown so far. It only grows."""

    # The tensors that some entry point writes, or trains, and that are no buffers.
    plain_state: Tensors = field(default_factory=dict)
    training: Training = field(default_factory=Training)

    @property
    def size(self) -> int:
        return len(self.plain_state) + self.training.size


@dataclass
class Findings:
    """What a trace found. Kept separately, since export undoes changes to module attributes."""

    # The user's tensor for each buffer and parameter, before the trace stands in for it.
    originals: dict[tuple[nn.Module, str], torch.Tensor] = field(default_factory=dict)
    # Modules that the model used, and that are not among the wrapper's.
    outside_modules: list[nn.Module] = field(default_factory=list)
    # The paths of the tensors that it wrote or replaced, by their ids.
    written: dict[int, str] = field(default_factory=dict)
    # Tensors that it wrote or replaced, and that are no buffers yet.
    new_state: Tensors = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    step: Step = field(default_factory=Step)


class Wrapper(nn.Module):
    """Its children are the modules that the model uses, and its buffers the model's other state.

    A tensor that is only read stays a constant, so that Python can use its value.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        if not callable(model):
            kind = type(model).__name__
            raise ExportError(
                f"the model must be a module, function or ExportedProgram, not {kind}"
            )
        self.found, self._known = Findings(), Known()
        for name, module in _modules_named_by(model).items():
            self.adopt(name, module)

        def forward(*args: Any, **kwargs: Any) -> Any:
            return self._run(lambda: model(*args, **kwargs))

        with contextlib.suppress(ValueError):
            called = model.forward if isinstance(model, nn.Module) else model
            vars(forward)["__signature__"] = inspect.signature(called)
        self.forward = forward
        # In a function, so that it does not become a child.
        self._model: Callable[[], Any] = lambda: model

    def adopt(self, name: str, module: nn.Module) -> None:
        if module not in set(self.modules()):
            while hasattr(self, name):
                name += "_"
            self.add_module(name, module)

    @contextlib.contextmanager
    def tracing(self, known: Known) -> Iterator[Findings]:
        """Adds to what is `known`. However the trace ends, the model is then as it was."""
        step = Step(has_autograd=self.found.step.has_autograd or self.found.step.needs_autograd)
        with known.training.started(), contextlib.ExitStack() as stack:
            snapshot = self._snapshot()
            self._make_buffers(snapshot, known.plain_state)
            found = self.found = Findings(self._own_tensors(), step=step)
            self._known, held = known, set(map(id, found.originals.values()))
            plain = {key: x for key, (_, x) in snapshot.tensors.items() if key not in held}
            trained = {key: x for key, x in plain.items() if training.is_trained(x)}
            stack.callback(snapshot.restore)
            gradients = stack.enter_context(training.keeping_gradients(trained.values()))
            stack.enter_context(_keeping_values(plain | {id(each): each for each in gradients}))
            if step.has_autograd:
                stack.enter_context(tracing_internals.exporting_below_autograd())
            yield found
        known.plain_state |= found.new_state | (trained if step.needs_autograd else {})
        for optimizer, weight in step.unstarted:
            known.plain_state |= {id(x): x for x in known.training.start(optimizer, weight)}

    def _make_buffers(self, snapshot: Snapshot, plain_state: Tensors) -> None:
        held = set(map(id, self._own_tensors().values()))
        for key, (path, tensor) in snapshot.tensors.items():
            if key in plain_state and key not in held:
                while hasattr(self, name := _PLAIN_STATE + path.encode().hex()):
                    path += "'"
                self.register_buffer(name, tensor)

    def _snapshot(self) -> Snapshot:
        children = [(plain_name(f"{name}.").rstrip("."), x) for name, x in self.named_children()]
        return Snapshot([*children, ("", self._model())])

    def _own_tensors(self) -> dict[tuple[nn.Module, str], torch.Tensor]:
        return {
            (module, name): tensor
            for module in self.modules()
            for name, tensor in module_internals.own_tensors(module).items()
            if tensor is not None
        }

    def _run(self, call: Callable[[], Any]) -> Any:
        """Turns each assignment of state into a write, after the model has returned."""
        found, snapshot, fakes = self.found, self._snapshot(), self._own_tensors()
        stand_ins = {id(found.originals[place]): fake for place, fake in fakes.items()}
        originals = {id(fake): id(found.originals[place]) for place, fake in fakes.items()}
        # The model may have a tensor both as a buffer and in a list, say.
        snapshot.substitute(stand_ins)
        try:
            given = self._snapshot()
            recomputed = {
                id(each) for m in self.modules() for each in module_internals.recomputed_tensors(m)
            }
            marks = {key: _Marks.of(x) for key, (_, x) in given.tensors.items() if is_dense(x)}
            weights = {
                fake: (given.tensors[id(fake)][0], found.originals[place])
                for place, fake in fakes.items()
                if fake.is_leaf and found.originals[place].is_leaf and id(fake) in given.tensors
            }
            watching = found.step.watching(weights, self._known.training)
            try:
                with watching, self._noting_outside_modules(), _tracing_data(given):
                    results = call()
            finally:
                # The trace may have failed for want of a buffer.
                written = {k for k, each in marks.items() if each.was_written(given.tensors[k][1])}
                pairs = (pair for pair in given.compare() if id(pair.old) not in recomputed)
                changes = changes_in(pairs, written)
                for key in [*written, *changes.assigned]:
                    path, tensor = given.tensors[key]
                    found.written[originals.get(key, key)] = path
                    if key not in originals:
                        found.new_state[key] = tensor
        finally:
            snapshot.restore()
        found.ignored = changes.ignored
        for key, each in marks.items():
            path, tensor = given.tensors[key]
            if tensor.untyped_storage() is not each.memory:
                raise ExportError(f"the model gives {path} other memory; use `copy_`")
        changes.require_none_refused()
        if found.new_state:
            raise ExportError(f"the model changes {', '.join(found.written.values())}")
        return _with_writes(results, list(changes.assigned.values()))

    @contextlib.contextmanager
    def _noting_outside_modules(self) -> Iterator[None]:
        """Finds the used modules that are not children, and restores them: no snapshot has them."""
        before: dict[nn.Module, Snapshot] = {}
        known, tracer = set(self.modules()), threading.get_ident()

        def note(module: nn.Module) -> None:
            if module not in known and module not in before and threading.get_ident() == tracer:
                before[module] = Snapshot([("", module)])

        try:
            with module_internals.watching_modules(note):
                yield
        finally:
            self.found.outside_modules = [each for each, held in before.items() if _any_real(held)]
            for module in reversed(self.found.outside_modules):
                before[module].restore()


@dataclass(frozen=True)
class _Marks:
    """What shows afterwards whether a tensor was written."""

    version: object
    memory: torch.UntypedStorage

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Marks":
        return cls(torch_internals.version_of(tensor), tensor.untyped_storage())

    def was_written(self, tensor: torch.Tensor) -> bool:
        return not tensor.is_inference() and torch_internals.version_of(tensor) != self.version


@contextlib.contextmanager
def _keeping_values(tensors: Tensors) -> Iterator[None]:
    """Restores tensors that are not buffers, on which tracing really executes in-place ops."""
    real = [each for each in tensors.values() if _is_real(each) and _can_be_written(each)]
    saved = [(each, _Marks.of(each), each.detach().clone()) for each in real]
    try:
        yield
    finally:
        for tensor, marks, values in saved:
            if marks.was_written(tensor):
                tensor.detach().copy_(values)


@contextlib.contextmanager
def _tracing_data(given: Snapshot) -> Iterator[None]:
    """Makes `.data` act as `detach`, since tracing cannot follow `.data`."""
    kind: Any = torch.Tensor
    original, tracer = kind.data, threading.get_ident()

    def read(tensor: torch.Tensor) -> Any:
        return tensor.detach() if threading.get_ident() == tracer else original.__get__(tensor)

    def assign(tensor: torch.Tensor, value: torch.Tensor) -> None:
        if id(tensor) in given.tensors and threading.get_ident() == tracer:
            path = given.tensors[id(tensor)][0]
            raise ExportError(f"the model assigns to {path}.data, which no trace sees; use `copy_`")
        original.__set__(tensor, value)

    is_inherited, kind.data = "data" not in vars(kind), property(read, assign)
    try:
        yield
    finally:
        kind.data = original
        if is_inherited:
            del kind.data


def _with_writes(results: Any, assigned: list[Pair]) -> Any:
    copies = [(pair.old, pair.new.clone()) for pair in assigned]
    if copies:
        # A result may be a buffer's old value.
        results = tree_map_only(torch.Tensor, torch.clone, results)
    for old, new in copies:
        old.copy_(new)
    return results


def _modules_named_by(model: Any) -> dict[str, nn.Module]:
    used = {_OWNER: model if isinstance(model, nn.Module) else getattr(model, "__self__", None)}
    if inspect.isfunction(model) or inspect.ismethod(model):
        closure = inspect.getclosurevars(model)
        used |= {**closure.globals, **closure.nonlocals}
    modules = {name: each for name, each in used.items() if isinstance(each, nn.Module)}
    return {_OWNER: next(iter(modules.values()))} if len(modules) == 1 else modules


def _is_real(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, nn.Parameter)


def _can_be_written(tensor: torch.Tensor) -> bool:
    if not is_dense(tensor) or tensor.is_inference():
        return False
    return all(step or size < 2 for size, step in zip(tensor.shape, tensor.stride(), strict=True))


def _any_real(snapshot: Snapshot) -> bool:
    """Whether it has a real tensor. A module that is created while tracing has only fake ones."""
    return any(_is_real(tensor) for _, tensor in snapshot.tensors.values())
