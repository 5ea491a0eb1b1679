"""What tracing a training step takes: autograd, the optimizers' first state, and gradients.

A module keeps no gradient between calls. One that an earlier call may have left is traced as a
call of `earlier_gradient`, and the export is refused if a result depends on that.
"""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.optim import SGD, Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.checkpoint import set_checkpoint_early_stop

from pyxc.capture.core import module_internals, torch_internals, tracing_internals
from pyxc.errors import ExportError
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import aten, library, lowering_for, own_ops

library.define("earlier_gradient(Tensor weight, str name) -> Tensor")
library.impl("earlier_gradient", lambda x, name: torch.zeros_like(x), "CompositeExplicitAutograd")

_CLEARING = (aten.zero.default, aten.zeros_like.default, aten.full_like.default)


class NeedsAutograd(Exception):
    """Ends a trace that was made without autograd."""


@dataclass
class Training:
    """What the traces of all entry points have shown so far. It only grows."""

    # The state that each optimizer makes at its first step, by weight.
    first_states: dict[Optimizer, dict[torch.Tensor, Any]] = field(default_factory=dict)
    # The ids of the weights that a call leaves with a gradient.
    left_gradients: set[int] = field(default_factory=set)

    @property
    def size(self) -> int:
        return len(self.left_gradients) + sum(map(len, self.first_states.values()))

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        """Lends each optimizer its first state."""
        before = {optimizer: dict(optimizer.state) for optimizer in self.first_states}
        try:
            for optimizer, states in self.first_states.items():
                optimizer.state.update({weight: dict(each) for weight, each in states.items()})
            yield
        finally:
            for optimizer, state in before.items():
                optimizer.state.clear()
                optimizer.state.update(state)

    def start(self, optimizer: Optimizer, weight: torch.Tensor) -> list[torch.Tensor]:
        """Makes the first state for a weight, if that is known, and lists its tensors."""
        if state := _first_state(optimizer, weight):
            state = self.first_states.setdefault(optimizer, {}).setdefault(weight, state)
        return [each for each in state.values() if torch.is_tensor(each)]


@dataclass
class Step:
    """What one trace did."""

    has_autograd: bool = False
    needs_autograd: bool = False
    # Each optimizer that stepped with no state for a weight, with the user's own weight.
    unstarted: list[tuple[Optimizer, torch.Tensor]] = field(default_factory=list)

    @contextlib.contextmanager
    def watching(
        self, weights: Mapping[torch.Tensor, tuple[str, torch.Tensor]], known: Training
    ) -> Iterator[None]:
        """`weights` has the path and the user's tensor for each stand-in."""
        tracer, undoing = threading.get_ident(), contextlib.ExitStack()

        def note_autograd() -> None:
            if threading.get_ident() == tracer and not self.has_autograd:
                self.needs_autograd = True
                raise NeedsAutograd

        def backward_pass() -> Any:
            note_autograd()
            is_ours = threading.get_ident() == tracer
            return _RefusingDraws() if is_ours else contextlib.nullcontext()  # type: ignore[no-untyped-call]

        def note_step(optimizer: Optimizer, *_: object) -> None:
            if threading.get_ident() != tracer:
                return
            note_autograd()
            for group in optimizer.param_groups if _is_pytorchs(optimizer) else ():
                # These only choose among kernels, and some of those cannot be traced.
                choices: dict[str, Any] = {
                    key: group[key] for key in ("foreach", "fused") if key in group
                }
                undoing.callback(group.update, choices)
                group.update(dict.fromkeys(choices, False))
            for weight in (each for group in optimizer.param_groups for each in group["params"]):
                if weight.requires_grad and weight not in weights:
                    raise ExportError(
                        f"the export cannot reach the weights of a {type(optimizer).__name__}; "
                        "hold the optimizer in a variable or an attribute that the step names"
                    )
                if weight.grad is not None and not optimizer.state.get(weight):
                    self.unstarted.append((optimizer, weights[weight][1]))

        for stand_in, (path, weight) in weights.items():
            is_left = id(weight) in known.left_gradients
            if is_left or (self.has_autograd and weight.grad is not None):
                stand_in.grad = own_ops.earlier_gradient(stand_in.detach(), path)
        try:
            with (
                undoing,
                register_optimizer_step_pre_hook(note_step),
                tracing_internals.around_backward(backward_pass),
                # The tracer cannot follow the exception that stops a recomputation early.
                set_checkpoint_early_stop(False),
                torch.enable_grad() if self.has_autograd else contextlib.nullcontext(),
            ):
                yield
            if self.has_autograd:
                _require_plain(weights)
                left = (x for stand_in, (_, x) in weights.items() if stand_in.grad is not None)
                known.left_gradients.update(map(id, left))
        except RuntimeError as error:
            # A hook or `retain_grad` may come before the backward pass.
            if not self.has_autograd and re.search(
                r"require gradient|requires_grad=False", str(error)
            ):
                self.needs_autograd = True
            raise
        finally:
            for stand_in in weights:
                stand_in.grad = None


class _RefusingDraws(torch_internals.DispatchMode):
    """A checkpoint draws its numbers again by resetting the generator, which no trace sees."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if schemas.overload_named(str(op)) and (found := lowering_for(op)) and found.uses_rng:
            raise ExportError(
                f"the backward pass draws random numbers with {op}, and could not repeat those of "
                "the forward pass; turn gradient checkpointing off"
            )
        return op(*args, **(kwargs or {}))


def _require_plain(weights: Mapping[torch.Tensor, tuple[str, torch.Tensor]]) -> None:
    """Refuses what a weight and its stand-in do not share."""
    for stand_in, (path, weight) in weights.items():
        if stand_in.requires_grad != weight.requires_grad:
            raise ExportError(f"the model changes {path}.requires_grad; put it back in the step")
        if torch_internals.has_gradient_hooks(weight):
            raise ExportError(
                f"{path} has a gradient hook, which no trace sees; remove it, and change `.grad` "
                "between `backward` and `step`"
            )


def is_trained(tensor: torch.Tensor) -> bool:
    return tensor.requires_grad and tensor.is_leaf


@contextlib.contextmanager
def keeping_gradients(tensors: Iterable[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Gives the gradients, and puts them back, since a trace may clear the user's own."""
    saved = [(each, each.grad) for each in tensors if is_trained(each)]
    try:
        yield [gradient for _, gradient in saved if gradient is not None]
    finally:
        for tensor, gradient in saved:
            tensor.grad = gradient


def drop_earlier_gradients(graph: fx.Graph) -> None:
    """In a pure graph, makes zeros of those that are only cleared, and refuses any other."""
    for node in graph.find_nodes(op="call_function", target=own_ops.earlier_gradient.default):
        weight, path = node.args
        if not _is_only_cleared(node):
            raise ExportError(
                f"the model uses the gradient of {path} from an earlier call, which a module does "
                "not keep; call `zero_grad()` before `backward`, or after `step` and before the "
                "export. To accumulate gradients, loop over the batches within one call"
            )
        node.target, node.args = aten.zeros_like.default, (weight,)


def _is_only_cleared(node: fx.Node) -> bool:
    return all(
        user.target in _CLEARING or (user.target is aten.detach.default and _is_only_cleared(user))
        for user in node.users
    )


def _is_pytorchs(optimizer: Optimizer) -> bool:
    return type(optimizer).step.__module__.startswith("torch.optim.")


def _first_state(optimizer: Optimizer, weight: torch.Tensor) -> dict[str, Any]:
    """It is empty for another library's optimizer, whose first step may do anything."""
    if not _is_pytorchs(optimizer):
        return {}
    group = next(each for each in optimizer.param_groups if id(weight) in map(id, each["params"]))
    if isinstance(optimizer, SGD):
        if group["momentum"] and group["dampening"]:
            raise ExportError(
                "with dampening, SGD's first step is unlike the rest; take one before the export"
            )
        return {"momentum_buffer": torch.zeros_like(weight)} if group["momentum"] else {}
    twin = weight.detach()
    twin.grad = torch.zeros_like(twin)
    try:
        module_internals.start_state(optimizer, group | {"params": [twin]})
        return dict(optimizer.state[twin])
    finally:
        optimizer.state.pop(twin, None)
