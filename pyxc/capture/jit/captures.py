"""One run of a function's body, in a form that can be done again without the body."""

import functools
import gc
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from pyxc.capture import explaining, layouts, scheduler
from pyxc.capture.drafts import changed_scalars
from pyxc.capture.families import family_of
from pyxc.capture.jit.scalars import Scalars
from pyxc.capture.jit.watching import Watch
from pyxc.capture.nodes import Node
from pyxc.capture.storage import Layout, Storage, new_tensor, pending, storage_of
from pyxc.capture.trace import Trace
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


class Entry(NamedTuple):
    """How a call finds the state that a capture needs."""

    storages: list[Storage]
    scalars: list[Number]


class Capture:
    """It owns copies of the nodes, which get their buffers and their scalars at each call."""

    def __init__(
        self,
        watch: Watch,
        given: Sequence[tuple[Storage, Node | None]],
        outputs: Sequence[torch.Tensor],
        first_draw: int,
        where: str,
        collects: bool,
    ) -> None:
        """`given` has each argument's storage and its node at the start.

        With `collects`, the slow garbage collector decides whether a tensor is really kept.
        """
        self.guards, self._tape, self._where = watch.guards, watch.tape, where
        self.is_confirmed = False
        self.has_backward_pass = bool(pending.backward_passes)
        grads = [(p, old, p.grad) for p, old in watch.parameters.values() if watch.uses_gradients]
        new_grads = [new for _, old, new in grads if new is not None and new is not old]
        self.fault = watch.fault or _escape(
            watch, {*map(storage_of, [*outputs, *new_grads]), *dict(given)}, collects
        )

        roots = [each.node for each in pending.storages() if each.node and not each.node.buffer]
        recorded = Trace(roots, pending.checks)
        copies = _Copies(recorded)
        self._roots = list(map(copies.of, roots))
        self._trace = Trace(self._roots, list(map(copies.of, pending.checks)))
        self._scalars = Scalars(recorded, self._trace, watch, first_draw)

        def value(held: Storage, layout: Layout | None) -> _Value:
            assert layout is not None
            is_contiguous = layout[1] == layouts.contiguous_strides(layout[0])
            return _Value(held.node and copies.of(held.node), layout, held.size, is_contiguous)

        def value_of(tensor: torch.Tensor) -> _Value:
            held, layout = storage_of(tensor), layouts.layout_of(tensor)
            if held.node and held.layout != layout:
                return value(held, held.layout)._replace(view=_geometry_of(tensor))
            return value(held, layout)

        self._outputs = list(map(value_of, outputs))
        self._new_grads = [
            (p, new is not None and value_of(new)) for p, old, new in grads if new is not old
        ]
        self.written_arguments = {
            at: value(held, held.layout)
            for at, (held, first) in enumerate(given)
            if held.node is not first
        }
        written = {
            s: value(s, s.layout) for s, (first, _) in watch.state.items() if s.node is not first
        }

        owners = {storage_of(old): (p, _geometry_of(old)) for p, old, _ in grads if old is not None}
        self._sources: list[_Source] = []
        self._writes: list[tuple[int, _Value]] = []
        for held, (first, layout) in watch.state.items():
            if first in copies.made or held in written:
                self._writes += [(len(self._sources), written[held])] if held in written else []
                find = (
                    functools.partial(_grad_of, *owners[held])
                    if held in owners
                    else weakref.ref(held)
                )
                self._sources.append(
                    _Source(
                        find,
                        id(owners[held][0]) if held in owners else find,
                        layout,
                        copies.made.get(first),
                    )
                )
        self._arguments = [copies.made.get(first) for _, first in given]
        self._inputs = [*filter(None, self._arguments), *(s.leaf for s in self._sources if s.leaf)]
        inputs = set(self._inputs)
        self._constants = [each for each in copies.leaves if each not in inputs]
        self._forget_inputs()

        parameters = [each for each, _ in watch.parameters.values()]
        self._written_parameters = [each for each in parameters if storage_of(each) in written]
        self._parameters, self._with_grads = parameters, [p for p, _, _ in grads]
        self._tensors = [each for each in watch.tensors.values() if each[0]() is not None]
        self._parameter_facts = self._facts([old for _, old, _ in grads])
        self._flags = [
            (m, m.training) for m, was in self.guards.modules.items() if m.training != was
        ]
        if changed := [name for name in self.guards.changes() if not name.endswith(".training")]:
            self.fault = self.fault or f"changes {changed[0]}, which only Python can do"
        writes = dict(self._writes)
        kept = {each.leaf: at for at, each in enumerate(self._sources) if at not in writes}
        leaves = enumerate([] if self.has_backward_pass else self._trace.leaves)
        self._may_be_weights = [(at, kept[leaf]) for at, leaf in leaves if leaf in kept]

    def enter(self) -> Entry | None:
        """None if the function would now do something else."""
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
        """A hyperparameter's first change shows whether the tape has all that depends on it."""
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
            family = family_of(trace, (), self._where)
            outcome = scheduler.run_now(family.prepare(trace, self._roots, weights))
        finally:
            self._forget_inputs()
        if outcome.error:
            raise outcome.error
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
    """A cut settles the recorded nodes, so a capture keeps its own."""

    def __init__(self, recorded: Trace) -> None:
        self.made: dict[Node | None, Node] = {}
        self.leaves: list[Node] = []
        for node in recorded.nodes:
            operands = tuple(map(self.of, node.operands))
            self.made[node] = copy = Node(node.call, operands, node.scalars, node.type)
            copy.strides = node.strides

    def of(self, node: Node) -> Node:
        if node not in self.made:
            self.made[node] = node.twin()
            self.leaves.append(self.made[node])
        return self.made[node]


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


def _escape(watch: Watch, accounted: set[Storage], collects: bool) -> str | None:
    """A tensor that the body keeps in a list or an attribute would not be made again."""
    if collects and not accounted.issuperset(watch.made):
        gc.collect()
    line = next((line for held, line in watch.made.items() if held not in accounted), None)
    return line and (
        f"keeps a tensor that it makes at {line}; write it in place, or return it, alone or in "
        "a tuple, a list or a dict"
    )
