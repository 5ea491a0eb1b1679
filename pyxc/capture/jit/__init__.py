"""`pyxc.jit`: once two runs of a function agree, later calls run its graph and skip its body."""

import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from pyxc.capture.core import callers, layouts, rng
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.precision import allows_tf32
from pyxc.capture.core.state import lock
from pyxc.capture.core.storage import NAME, Storage, is_on_device, new_tensor, storage_of
from pyxc.capture.execution import checking, scheduler
from pyxc.capture.jit.captures import Capture, Entry, tensor_with
from pyxc.capture.jit.guards import is_same
from pyxc.capture.jit.watching import Watch, require_dense
from pyxc.capture.recording import plain_copies
from pyxc.errors import JitError
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.lower import extensions
from pyxc.runtime.buffers import Buffer
from pyxc.settings import config

# Cache limits. A key keeps its arguments alive, except for the input tensors.
_MAX_SETTINGS = 32
_MAX_LAYOUTS = 1024
_MAX_CAPTURES_FOR_A_KEY = 8
# How many mismatching runs in a row raise an error. A step's first runs differ, as they create
# gradients and optimizer state.
_MAX_MISMATCHES = 3
_RUNS_BEFORE_A_WARNING = 64


class _Key(NamedTuple):
    # All of a call but its inputs' sizes, strides and dtypes.
    settings: Hashable
    layouts: Hashable


class _Known(NamedTuple):
    capture: Capture
    # The result's leaves, with `_OUTPUT` for each tensor, and its tree unless it is one leaf.
    leaves: list[Any]
    tree: Any
    needs_grad: list[bool]


_OUTPUT = object()


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        # The least recently made comes first.
        self._known: dict[Hashable, dict[Hashable, list[_Known]]] = {}
        self._where = _definition_of(function)
        self._mismatches = self._runs_in_a_row = 0
        self._has_had_fault = False

    def __getattr__(self, name: str) -> Any:
        """A wrapped module keeps its methods."""
        return getattr(vars(self).get("_function"), name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no captures, which are of the original's tensors."""
        return Function, (self._function,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with lock:
            if scheduler.is_held_back():
                return self._function(*args, **kwargs)
            is_flat = not kwargs and all(type(each) is torch.Tensor for each in args)
            leaves, tree = (args, None) if is_flat else pytree.tree_flatten((args, kwargs))
            tensors = [each for each in leaves if _is_input(each)]
            inputs = list(map(self._dense, tensors))
            key = _Key((tree, _modes(), *map(_key_of, leaves)), (*map(layouts.layout_of, inputs),))
            scheduler.settle()
            try:
                candidates = self._known.get(key.settings, {}).get(key.layouts, ())
            except TypeError as error:
                raise JitError(f"pyxc.jit takes tensors, and values that hash: {error}") from None
            for known in candidates:
                if entry := known.capture.enter():
                    if known.capture.needs_body or config.check:
                        return self._run_body(key, leaves, tree, inputs, (known, entry))
                    return self._skip_body(known, entry, tensors, inputs)
            return self._run_body(key, leaves, tree, inputs, None)

    def _dense(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor if it fills its whole storage, or else a copy that does."""
        require_dense(tensor)
        if tensor.requires_grad and torch.is_grad_enabled():
            raise JitError(
                f"a gradient cannot flow out of the function at {self._where}, which pyxc.jit "
                "runs; detach its argument"
            )
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.resolve_conj().resolve_neg()
        if tensor.is_cpu and plain_copies.is_plain_memory(tensor):
            return tensor
        if not is_on_device(tensor):
            return tensor.detach().to(NAME)
        return tensor if layouts.layout_of(tensor) == storage_of(tensor).layout else tensor.clone()

    def _skip_body(
        self, known: _Known, entry: Entry, tensors: list[torch.Tensor], inputs: list[torch.Tensor]
    ) -> Any:
        capture, self._runs_in_a_row = known.capture, 0
        self._require_apart(capture, entry.storages, tensors)
        buffers = capture.compute(entry, list(map(_buffer_of, inputs)))
        outputs = capture.commit(entry, buffers)
        for at, value in capture.written_arguments.items():
            tensors[at].detach().copy_(tensor_with(value, buffers))
        return _result(known, outputs)

    def _run_body(
        self,
        key: _Key,
        leaves: Sequence[Any],
        tree: Any,
        inputs: list[torch.Tensor],
        earlier: tuple[_Known, Entry] | None,
    ) -> Any:
        expected = None
        if earlier and earlier[0].capture.is_confirmed and config.check:
            capture, buffers = earlier[0].capture, list(map(_buffer_of, inputs))
            expected = capture.outputs(capture.compute(earlier[1], buffers))
        tensors = [each for each in leaves if _is_input(each)]
        known, outputs, copies = self._captured(leaves, tree, inputs)
        capture = known.capture
        scheduler.flush()
        self._require_apart(capture, capture.storages(), tensors)
        for at in capture.written_arguments:
            tensors[at].detach().copy_(copies[at])
        difference = capture.fault or (earlier and _difference(*earlier, known))
        if expected is not None and (found := difference or _first_gap(expected, outputs)):
            callers.warn(
                f"pyxc.jit would be wrong to skip the function at {self._where}: it {found}"
            )
        self._remember(key, known, earlier and earlier[0], difference)
        return _result(known, outputs)

    def _captured(
        self, leaves: Sequence[Any], tree: Any, inputs: list[torch.Tensor]
    ) -> tuple[_Known, list[torch.Tensor], list[torch.Tensor]]:
        """Runs the body on copies of the inputs, so that none aliases a closed-over tensor."""
        watch = Watch(self._function, [each for each in leaves if not torch.is_tensor(each)])
        first_rng_offset = rng.counter()[1]
        copies = [_copy_of(each) for each in inputs]
        given = [(storage_of(each), storage_of(each).node) for each in copies]
        unused = iter(copies)
        leaves = [next(unused) if _is_input(each) else each for each in leaves]
        args, kwargs = pytree.tree_unflatten(leaves, tree) if tree else (leaves, {})
        with watch.running():
            results, result_tree = pytree.tree_flatten(self._function(*args, **kwargs))
            tensors = [x for x in results if isinstance(x, torch.Tensor) and is_on_device(x)]
            needs_grad = [each.requires_grad for each in tensors]
            outputs = [each.detach().clone() for each in tensors]
        after, later_tree = pytree.tree_flatten((args, kwargs)) if tree else (leaves, None)
        if later_tree != tree or not all(map(operator.is_, after, leaves)):
            raise JitError(
                f"the function at {self._where} changes a list or a dict that it is passed, which "
                "pyxc.jit cannot repeat; return the new values"
            )
        results = [_OUTPUT if any(x is each for x in tensors) else each for each in results]
        del tensors
        capture = Capture(watch, given, outputs, first_rng_offset, self._where, self._has_had_fault)
        self._has_had_fault |= bool(capture.fault)
        # After a backward pass, a loss is only a number.
        needs_grad = [each and not capture.has_backward_pass for each in needs_grad]
        known = _Known(capture, results, None if result_tree.is_leaf() else result_tree, needs_grad)
        return known, outputs, copies

    def _remember(
        self, key: _Key, known: _Known, earlier: _Known | None, fault: str | None
    ) -> None:
        by_layouts = self._known.pop(key.settings, {})
        is_new_size = bool(by_layouts) and key.layouts not in by_layouts
        candidates = [each for each in by_layouts.pop(key.layouts, []) if each is not earlier]
        self._known[key.settings] = by_layouts
        by_layouts[key.layouts] = [known, *candidates][:_MAX_CAPTURES_FOR_A_KEY]
        for table, most in ((self._known, _MAX_SETTINGS), (by_layouts, _MAX_LAYOUTS)):
            if len(table) > most:
                del table[next(iter(table))]
        if earlier and not fault:
            known.capture.is_confirmed = True
            known.capture.inherit(earlier.capture)
        if fault or earlier:
            self._mismatches = self._mismatches + 1 if fault else 0
        if self._mismatches >= _MAX_MISMATCHES:
            raise JitError(f"pyxc.jit cannot skip the function at {self._where}, which {fault}")
        self._runs_in_a_row += not (is_new_size or earlier)
        if self._runs_in_a_row == _RUNS_BEFORE_A_WARNING:
            changes = (name for each in candidates[:1] for name in each.capture.guards.changes())
            changed = next(changes, "an argument, a tensor or a hyperparameter")
            callers.warn(f"pyxc.jit keeps running the function at {self._where}: {changed} changes")

    def _require_apart(
        self, capture: Capture, state: Sequence[Storage | None], tensors: Sequence[torch.Tensor]
    ) -> None:
        """Refuses aliased arguments: the body saw copies, so it missed writes through an alias."""
        storages: list[Any] = [
            storage_of(each) if is_on_device(each) else each.untyped_storage().data_ptr()
            for each in tensors
        ]
        for at, held in enumerate(storages):
            if at in capture.written_arguments:
                is_shared = storages.count(held) > 1 or held in state
            else:
                is_shared = held in state and capture.writes(state.index(held))
            if held and is_shared:
                raise JitError(
                    f"the function at {self._where} writes a tensor that it also gets under "
                    "another name; pass pyxc.jit a clone"
                )


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> None:
        raise JitError("a gradient cannot flow into a pyxc.jit function; call backward() inside it")


def _result(known: _Known, outputs: list[torch.Tensor]) -> Any:
    if any(known.needs_grad):
        pairs = zip(outputs, known.needs_grad, strict=True)
        refusing: Any = _NoGradient
        outputs = [refusing.apply(x.requires_grad_()) if needs else x for x, needs in pairs]
    unused = iter(outputs)
    leaves = [next(unused) if each is _OUTPUT else each for each in known.leaves]
    return pytree.tree_unflatten(leaves, known.tree) if known.tree else leaves[0]


def _difference(old: _Known, entry: Entry, new: _Known) -> str | None:
    if found := old.capture.difference(entry, new.capture):
        return found
    if old.tree != new.tree or not all(map(is_same, old.leaves, new.leaves)):
        return "returns a value that changes and is not a tensor on the device"
    return None


def _first_gap(expected: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> str | None:
    for at, (ours, theirs) in enumerate(zip(expected, outputs, strict=True)):
        if found := checking.gap(ours.cpu(), theirs.cpu()):
            return f"gives a result {at} that {found}"
    return None


def _is_input(value: Any) -> bool:
    """A parameter that is passed is treated as one that is closed over, so it gets its gradient."""
    if not isinstance(value, torch.Tensor):
        return False
    return not (value.requires_grad and value.is_leaf and is_on_device(value))


def _key_of(leaf: Any) -> Hashable:
    if isinstance(leaf, torch.Tensor):
        return None if _is_input(leaf) else leaf.data_ptr()
    return exact_key(leaf)  # type: ignore[no-any-return]


def _modes() -> Hashable:
    autocast = torch.is_autocast_enabled(NAME) and torch.get_autocast_dtype(NAME)
    precision = autocast, torch.get_default_dtype(), allows_tf32()
    return torch.is_grad_enabled(), precision, extensions.changes


def _buffer_of(tensor: torch.Tensor) -> Buffer | None:
    if tensor.is_cpu:
        return plain_copies.buffer_with(tensor)
    held = storage_of(tensor)
    if held.node is None:
        held.require_not_lost()
    return held.node.buffer if held.node else None


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    layout = layouts.layout_of(tensor)
    copy = new_tensor(layout, tensor.nbytes, layout[1] == layouts.contiguous_strides(layout[0]))
    if buffer := _buffer_of(tensor):
        storage_of(copy).restore(Node.holding(buffer), layout)
    return copy


def _definition_of(function: Any) -> str:
    function = inspect.unwrap(getattr(function, "forward", function))
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else callers.line()
