"""A capture: one run of a function's body, in a form that can be rerun without the body."""

import functools
import gc
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from pyxc.capture.core import layouts
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.state import pending
from pyxc.capture.core.storage import Layout, Storage, new_tensor, storage_of
from pyxc.capture.core.trace import Trace
from pyxc.capture.execution import scheduler
from pyxc.capture.execution.graph_cache import entry_for
from pyxc.capture.graphs import explaining, late_errors
from pyxc.capture.graphs.drafts import changed_scalars
from pyxc.capture.jit.guards import Guards
from pyxc.capture.jit.scalars import Scalars
from pyxc.capture.jit.watching import Watch
from pyxc.errors import CompileError
from pyxc.ir.dtypes import Number
from pyxc.runtime.buffers import Buffer


class _Source(NamedTuple):
    """A storage from outside: one that the function closes over, or a parameter's gradient."""

    find: Callable[[], Storage | None]
    # The same in two runs that use the same storage, or the same parameter's gradient.
    identity: object
    layout: Layout | None
    leaf: Node | None


class _Value(NamedTuple):
    """What a storage holds after the function. It has no node if it is empty or unset."""

    node: Node | None
    layout: Layout
    size: int
    is_contiguous: bool
    # The sizes, strides and offset of a tensor that sees the storage in another way.
    view: Any = None


class _Gradient(NamedTuple):
    parameter: torch.Tensor
    old: torch.Tensor | None
    new: torch.Tensor | None


class Entry(NamedTuple):
    """The storages and scalar values on which one call runs a capture."""

    storages: list[Storage]
    scalars: list[Number]


class Capture:
    """It owns copies of the nodes, which get their buffers and their scalars at each call."""

    def __init__(
        self,
        watch: Watch,
        given: Sequence[tuple[Storage, Node | None]],
        outputs: Sequence[torch.Tensor],
        first_rng_offset: int,
        where: str,
        collects: bool,
    ) -> None:
        """`given` has each argument's storage and its node at the start.

        With `collects`, a slow garbage collection runs before a tensor is reported as escaping.
        """
        self.guards, self._tape, self._where = watch.guards, watch.tape, where
        self.is_confirmed = False
        self.has_backward_pass = bool(pending.backward_passes)
        gradients = [_Gradient(p, old, p.grad) for p, old in watch.parameters.values()]
        gradients = gradients if watch.uses_gradients else []
        replaced = [each for each in gradients if each.new is not each.old]
        results = [*outputs, *(each.new for each in replaced if each.new is not None)]
        accounted = {*map(storage_of, results), *dict(given)}
        self.fault = watch.fault or _escape(watch, accounted, collects) or _change(watch.guards)

        roots = [each.node for each in pending.storages() if each.node and not each.node.buffer]
        recorded = Trace(roots, pending.checks)
        copies = _Copies(recorded)
        self._roots = list(map(copies.of, roots))
        self._trace = Trace(self._roots, list(map(copies.of, pending.checks)))
        self._scalars = Scalars(recorded, self._trace, watch, first_rng_offset)

        self._outputs = list(map(copies.value_of, outputs))
        self._new_grads = [(p, new is not None and copies.value_of(new)) for p, _, new in replaced]
        self.written_arguments = {
            at: copies.value_in(held)
            for at, (held, first) in enumerate(given)
            if held.node is not first
        }
        self._note_state(watch, gradients, copies)
        self._arguments = [copies.made.get(first) for _, first in given]
        self._inputs = [*filter(None, self._arguments), *(s.leaf for s in self._sources if s.leaf)]
        self._forget_inputs()
        self._constants = [each for each in copies.leaves if each.buffer]

        self._parameters = [each for each, _ in watch.parameters.values()]
        self._with_grads = [each.parameter for each in gradients]
        self._parameter_facts = self._facts([each.old for each in gradients])
        self._tensors = [each for each in watch.tensors.values() if each[0]() is not None]
        flags = self.guards.modules.items()
        self._flags = [(module, module.training) for module, was in flags if module.training != was]

    def _note_state(self, watch: Watch, gradients: Sequence[_Gradient], copies: "_Copies") -> None:
        """Finds the storages from outside that the function reads or writes."""
        written = {
            s: copies.value_in(s) for s, (first, _) in watch.state.items() if s.node is not first
        }
        owners = {
            storage_of(old): (p, _geometry_of(old)) for p, old, _ in gradients if old is not None
        }
        self._sources: list[_Source] = []
        self._writes: list[tuple[int, _Value]] = []
        kept: dict[Node, int] = {}
        for held, (first, layout) in watch.state.items():
            leaf = copies.made.get(first)
            if held in written:
                self._writes.append((len(self._sources), written[held]))
            elif leaf:
                kept[leaf] = len(self._sources)
            else:
                continue
            if held in owners:
                find = functools.partial(_grad_of, *owners[held])
                self._sources.append(_Source(find, id(owners[held][0]), layout, leaf))
            else:
                self._sources.append(_Source(weakref.ref(held), weakref.ref(held), layout, leaf))
        leaves = enumerate([] if self.has_backward_pass else self._trace.leaves)
        self._may_be_weights = [(at, kept[leaf]) for at, leaf in leaves if leaf in kept]
        parameters = (each for each, _ in watch.parameters.values())
        self._written_parameters = [each for each in parameters if storage_of(each) in written]

    def enter(self) -> Entry | None:
        """Checks the guards and finds the call's state. None if the capture no longer applies."""
        facts = self._facts(list(map(_GRAD, self._with_grads)))
        if facts != self._parameter_facts or not self.guards.hold():
            return None
        for reference, address in self._tensors:
            if (tensor := reference()) is not None and tensor.data_ptr() != address:
                return None
        storages = []
        for find, _, layout, _ in self._sources:
            if (held := find()) is None or held.layout != layout:
                return None
            storages.append(held)
        scalars = self._scalars.now()
        return None if scalars is None else Entry(storages, scalars)

    @property
    def needs_body(self) -> bool:
        """The body must run until the capture is confirmed.

        It also runs at a hyperparameter's first change, to verify that the tape covers everything
        that depends on it.
        """
        return not self.is_confirmed or self._tape.changed_inputs()

    def compute(self, entry: Entry, arguments: Sequence[Buffer | None]) -> dict[Node, Buffer]:
        """Every value that the call gives or writes. Nothing changes yet."""
        trace, storages = self._trace, entry.storages
        try:
            for leaf, buffer in zip(self._arguments, arguments, strict=True):
                if leaf:
                    leaf.buffer = buffer
            for (*_, leaf), held in zip(self._sources, storages, strict=True):
                if leaf and held.node:
                    leaf.buffer = held.node.buffer
            buffers = {
                each: each.buffer for each in (*self._inputs, *self._constants) if each.buffer
            }
            if not trace.nodes:
                return buffers
            self._scalars.use(entry.scalars)
            weights = {at: storages[s] for at, s in self._may_be_weights if storages[s].version}
            cached = entry_for(trace, (), self._where)
            outcome = scheduler.run_now(cached.prepare(trace, self._roots, weights))
            if outcome.error:
                suspects = [outcome.failed_at] if outcome.failed_at else list(trace.checks)
                late_errors.note_in_trace(outcome.error, trace, suspects)
                raise outcome.error
        finally:
            self._forget_inputs()
        if outcome.compile_failure:
            raise CompileError(outcome.compile_failure)
        return buffers | outcome.buffers

    def commit(self, entry: Entry, buffers: dict[Node, Buffer]) -> list[torch.Tensor]:
        """Makes the call's writes, and returns its outputs."""
        for at, value in self._writes:
            if value.node:
                entry.storages[at].assign(value.node.twin(buffers[value.node]), value.layout)
        if self._written_parameters:
            torch.autograd.graph.increment_version(self._written_parameters)
        for parameter, grad in self._new_grads:
            parameter.grad = tensor_with(grad, buffers) if grad else None
        for module, flag in self._flags:
            module.training = flag
        self._scalars.advance()
        return self.outputs(buffers)

    def storages(self) -> list[Storage | None]:
        return [each.find() for each in self._sources]

    def writes(self, source: int) -> bool:
        return any(at == source for at, _ in self._writes)

    def outputs(self, buffers: dict[Node, Buffer]) -> list[torch.Tensor]:
        return [tensor_with(each, buffers) for each in self._outputs]

    def difference(self, entry: Entry, later: "Capture") -> str | None:
        """How a later run of the body, from that entry, differs from what this would have done."""
        old, new = self._trace, later._trace
        if old.key != new.key or old.sizes != new.sizes:
            return f"records other ops at each call: {explaining.difference(old.key, new.key)}"
        if changed := changed_scalars(dict(enumerate(entry.scalars)), new.scalars):
            name = explaining.scalar_name(new, changed[0])
            values = f"{new.scalars[changed[0]]}, not {entry.scalars[changed[0]]}"
            return f"computes {name} in Python, and it is now {values}; pass it as a tensor"
        if list(map(_bytes_of, self._constants)) != list(map(_bytes_of, later._constants)):
            return "makes a tensor from Python values that change; pass it as an argument"
        if self._identities() != later._identities():
            return "reads or writes other tensors at each call"
        return None

    def inherit(self, earlier: "Capture") -> None:
        """Hyperparameters that changed between two runs that agree need no further trial."""
        pairs = zip(self._tape.values, earlier._tape.values, strict=False)
        same = {at for at, (new, old) in enumerate(pairs) if new == old}
        self._tape.untried &= earlier._tape.untried & same

    def _identities(self) -> list[Any]:
        places = self._trace.places
        return [(each.identity, each.leaf and places.get(each.leaf)) for each in self._sources]

    def _facts(self, grads: Sequence[torch.Tensor | None]) -> list[Any]:
        """`.data` can give a parameter other memory, and leave the old alive."""
        return [
            *map(torch.Tensor.data_ptr, self._parameters),
            *map(_REQUIRES_GRAD, self._parameters),
            *[each is None for each in grads],
        ]

    def _forget_inputs(self) -> None:
        for leaf in self._inputs:
            leaf.buffer = None


_GRAD, _REQUIRES_GRAD = operator.attrgetter("grad"), operator.attrgetter("requires_grad")


class _Copies:
    """A capture's own copies of the recorded nodes, since a flush clears the originals."""

    def __init__(self, recorded: Trace) -> None:
        self.made: dict[Node | None, Node] = {}
        self.leaves: list[Node] = []
        for node in recorded.nodes:
            operands = tuple(map(self.of, node.operands))
            self.made[node] = copy = Node(node.call, operands, node.scalars, node.type)
            copy.strides = node.strides
            if hasattr(node, "line"):
                copy.line = node.line

    def of(self, node: Node) -> Node:
        if node not in self.made:
            self.made[node] = node.twin()
            self.leaves.append(self.made[node])
        return self.made[node]

    def value_in(self, held: Storage, layout: Layout | None = None) -> _Value:
        """`layout` serves for a storage that has none."""
        layout = held.layout or layout
        assert layout is not None
        is_contiguous = layout[1] == layouts.contiguous_strides(layout[0])
        return _Value(held.node and self.of(held.node), layout, held.size, is_contiguous)

    def value_of(self, tensor: torch.Tensor) -> _Value:
        layout = layouts.layout_of(tensor)
        value = self.value_in(storage_of(tensor), layout)
        return value if value.layout == layout else value._replace(view=_geometry_of(tensor))


def tensor_with(value: _Value, buffers: dict[Node, Buffer]) -> torch.Tensor:
    tensor = new_tensor(value.layout, value.size, value.is_contiguous)
    if value.node:
        storage_of(tensor).restore(value.node.twin(buffers[value.node]), value.layout)
    return tensor.as_strided_(*value.view) if value.view else tensor


def _geometry_of(tensor: torch.Tensor) -> Any:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _grad_of(parameter: torch.Tensor, geometry: Any) -> Storage | None:
    grad = parameter.grad
    return storage_of(grad) if grad is not None and _geometry_of(grad) == geometry else None


def _bytes_of(leaf: Node) -> bytes:
    assert leaf.buffer is not None
    return leaf.buffer.array.tobytes()


def _change(guards: Guards) -> str | None:
    """A call sets modules' `training` flags as the body did, but no other attribute."""
    name = next((each for each in guards.changes() if not each.endswith(".training")), None)
    return name and f"changes {name}, which only Python can do"


def _escape(watch: Watch, accounted: set[Storage], collects: bool) -> str | None:
    """Reports a tensor that escapes to a list or attribute, which a rerun would not recreate."""
    if collects and not accounted.issuperset(watch.made):
        gc.collect()
    line = next((line for held, line in watch.made.items() if held not in accounted), None)
    return line and (
        f"keeps a tensor that it makes at {line}; write it in place, or return it, alone or in "
        "a tuple, a list or a dict"
    )
