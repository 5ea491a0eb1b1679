"""The hot path: the kernel of every op that has a lowering."""

import threading
from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import Any

import torch

from pyxc.capture.core import arguments, lazy_bits, origins, rng
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.precision import allows_tf32
from pyxc.capture.core.state import lock, pending, step
from pyxc.capture.core.storage import new_tensor, storage_of
from pyxc.capture.execution import scheduler, step_boundaries
from pyxc.capture.recording import allocation, views
from pyxc.capture.recording.fallback import fall_back
from pyxc.capture.recording.miniatures import Planner
from pyxc.capture.recording.operands import SMALL, add_other, add_tensor, overlaps, scalar_key
from pyxc.capture.recording.plans import NUMBERS, CallPlan, Result
from pyxc.errors import IRError, Unsupported
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import Lowering
from pyxc.lower.aten.schemas import Overload
from pyxc.settings import config
from pyxc.support import lru, stats

_MAX_PLANS = 1024
_seconds = stats.seconds
_Tensor, _Parameter, _default_dtype = torch.Tensor, torch.nn.Parameter, torch.get_default_dtype


class Recorder:
    """Records calls of one overload. Calls with equal keys follow one remembered `CallPlan`."""

    def __init__(self, op: Overload, lowering: Lowering) -> None:
        self._op = op
        self._planner = Planner(op, lowering)
        listed = schemas.arguments(op)
        # By the number of arguments that a call gives.
        self._defaults = [tuple(e.default for e in listed[n:]) for n in range(len(listed) + 1)]
        self._positions = {each.name: position for position, each in enumerate(listed)}
        self._may_vary, self._uses_rng = lowering.dynamic_scalars, lowering.uses_rng
        self._takes_tf32 = lowering.takes_tf32 and config.target == "cuda"
        # `out=` arguments come last, and their old values are not operands.
        self._outs = sum(each.is_out for each in listed)
        self._writes = any(each.is_written for each in listed)
        self._returns_list = schemas.returns_list(op)
        self._sees_lazy_bits = lazy_bits.reach(op)
        # A plan, or the reason why such calls fall back.
        self._plans: dict[Hashable, CallPlan | str] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values: Any = args + self._defaults[len(args)]
        if kwargs:
            values = list(values)
            for name, value in kwargs.items():
                values[self._positions[name]] = value
        with lock:
            if step.ended_at:
                scheduler.flush(wait=False)
            start = perf_counter()
            try:
                if self._sees_lazy_bits and lazy_bits.are_set_in(values):
                    values = self._resolved(values)
                operands: list[Node] = []
                key, scalars = self._key(values, operands)
                plan = self._plans.get(key)
                if type(plan) is not CallPlan:
                    plan = self._plan(key, values)
                call, results, type_, has_checks = plan
                if self._uses_rng:
                    scalars += rng.next_counter(values)
                node = Node(call, operands, scalars, type_)
                step_boundaries.note_call(call)
                if has_checks:
                    node.line = origins.line()
                    pending.checks[node] = threading.current_thread()
                if len(results) != 1 or self._returns_list:
                    return tuple(deliver_all(plan, node, values)) if results else None
                if (only := results[0]) and only.target is None and only.size:
                    return new_tensor(only.layout, only.size, only.is_contiguous, node)
                return _deliver(only, node, values)
            except Unsupported as refusal:
                reason = str(refusal)
            finally:
                _seconds["recording"] += perf_counter() - start
            return fall_back(self._op, values, reason)

    def plan_for(self, values: Sequence[Any]) -> CallPlan:
        """The plan for a call that is not recorded."""
        return self._plan(self._key(values, [])[0], values)

    def _resolved(self, values: Sequence[Any]) -> Any:
        if any(map(lazy_bits.are_set, arguments.written_tensors(self._op, values))):
            raise Unsupported("it writes to a conjugated or negated view")
        return arguments.map_tensors(lazy_bits.resolved, values)

    def _key(self, values: Sequence[Any], operands: list[Node]) -> tuple[Any, tuple[Any, ...]]:
        """The key of the call's plan, and its scalars. It also fills `operands`."""
        key: list[Any] = []
        scalars: tuple[Any, ...] = ()
        for value in values:
            kind = type(value)
            if kind is _Tensor or kind is _Parameter:
                key.append(add_tensor(value, operands))
            elif kind in NUMBERS and len(key) in self._may_vary:
                scalars += (value,)
                key.append(kind if 0 < value < SMALL else scalar_key(value))
            elif value is None or kind is int:
                key.append(value)
            else:
                key.append(add_other(value, operands))
        key.append((_default_dtype(), allows_tf32()) if self._takes_tf32 else _default_dtype())
        if self._uses_rng:
            # The CPU kernel validates a distribution's parameters, so they are part of the key.
            key.append(scalars)
        if self._writes:
            if len(operands) > 1:
                key.append(overlaps(values))
            if self._outs:
                del operands[-len(arguments.tensors_in(values[-self._outs :])) :]
        return tuple(key), scalars

    def _plan(self, key: tuple[Hashable, ...], values: Sequence[Any]) -> CallPlan:
        plan = self._plans.get(key)
        if plan is None:
            arguments.require_one_device(self._op, values)
            try:
                plan = self._planner.plan(values, key)
            except (Unsupported, IRError) as refusal:
                plan = str(refusal)
            lru.make_room(self._plans, _MAX_PLANS)
            self._plans[key] = plan
        if isinstance(plan, str):
            raise Unsupported(plan)
        return plan


def record_body(plan: CallPlan, tensors: Sequence[torch.Tensor]) -> list[Any]:
    """Records a call that stands for a whole captured graph."""
    call = plan.call
    assert call.body is not None
    with lock:
        if step.ended_at:
            scheduler.flush(wait=False)
        start = perf_counter()
        operands: list[Node] = []
        for tensor in tensors:
            is_lazy = tensor.is_neg() or tensor.is_conj()
            try:
                add_tensor(lazy_bits.resolved(tensor) if is_lazy else tensor, operands)
            except Unsupported:
                # It reads its memory as another dtype. The copy falls back.
                add_tensor(tensor.clone(), operands)
        counters = [n for _ in call.scalar_dtypes[::2] for n in rng.next_counter(())]
        node = Node(call, tuple(operands), tuple(counters), plan.first_type)
        step_boundaries.note_call(call, len(call.body.nodes))
        if plan.has_checks:
            node.line = origins.line()
            pending.checks[node] = threading.current_thread()
        results = deliver_all(plan, node, ())
        _seconds["recording"] += perf_counter() - start
        return results


def deliver_all(plan: CallPlan, node: Node, values: Sequence[Any]) -> list[torch.Tensor | None]:
    if len(plan.call.result_types) == 1:
        return [_deliver(each, node, values) for each in plan.results]
    return [
        _deliver(each, Node(each.position, (node,), (), each.type), values) if each else None
        for each in plan.results
    ]


def _deliver(result: Result | None, node: Node, values: Sequence[Any]) -> torch.Tensor | None:
    """Puts a result into a new tensor, or into the argument that the op writes."""
    if result is None:
        return None
    layout = result.layout
    if result.target is None:
        return new_tensor(layout, result.size, result.is_contiguous, node if result.size else None)
    target: torch.Tensor = values[result.target]
    if target.shape != layout[0]:
        allocation.resize(target, layout[0], layout[1])
    if result.conversion is not None:
        node = Node(result.conversion, (node,), (), result.conversion.result_types[0])
    views.write(target, storage_of(target), layout, node)
    return target
