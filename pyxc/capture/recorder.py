"""The hot path: the kernel of every op that has a lowering."""

import bisect
import threading
from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import Any

import torch

from pyxc import tally
from pyxc.capture import (
    allocation,
    arguments,
    host,
    layouts,
    lazy_bits,
    rng,
    scheduler,
    torch_internals,
    views,
)
from pyxc.capture.cut_points import step
from pyxc.capture.fallback import fall_back
from pyxc.capture.nodes import Node
from pyxc.capture.plans import NUMBERS, Plan, Result, make_plan
from pyxc.capture.storage import Version, lock, new_tensor, pending, storage_of
from pyxc.errors import IRError, Unsupported
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.lower.aten import schemas
from pyxc.lower.aten.promotion import IR_DTYPES
from pyxc.lower.aten.registry import Lowering
from pyxc.lower.aten.schemas import Overload

_MAX_PLANS = 2048


def _overflow_limits() -> list[float]:
    """The sizes at which a scalar stops fitting some dtype, which PyTorch may refuse."""
    integers = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    tops: list[float] = [torch.iinfo(each).max + more for each in integers for more in (0, 1)]
    tops += [torch.finfo(each).max for each in IR_DTYPES if each.is_floating_point]
    return sorted([0, *tops, *(-top for top in tops)])


_LIMITS = _overflow_limits()


class Recorder:
    """Records calls of one overload. Calls with equal keys follow one remembered `Plan`."""

    def __init__(self, op: Overload, lowering: Lowering) -> None:
        self._op = op
        self._lowering = lowering
        listed = schemas.arguments(op)
        self._defaults = [each.default for each in listed]
        self._positions = {each.name: position for position, each in enumerate(listed)}
        self._outs = {position for position, each in enumerate(listed) if each.is_out}
        self._writes = any(each.is_written for each in listed)
        self._returns_list = schemas.returns_list(op)
        self._sees_lazy_bits = lazy_bits.reach(op)
        # A plan, or the reason why such calls fall back.
        self._plans: dict[Hashable, Plan | str] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = [*args, *self._defaults[len(args) :]]
        for name, value in kwargs.items():
            values[self._positions[name]] = value
        with lock:
            if step.ended_at:
                scheduler.cut(wait=False)
            start = perf_counter()
            try:
                return self._record(values)
            except Unsupported as refusal:
                reason = str(refusal)
            finally:
                tally.seconds["recording"] += perf_counter() - start
            return fall_back(self._op, values, reason)

    def _record(self, values: list[Any]) -> Any:
        if self._sees_lazy_bits and lazy_bits.are_set_in(values):
            if any(map(lazy_bits.are_set, arguments.written_tensors(self._op, values))):
                raise Unsupported("it writes to a conjugated or negated view")
            values = arguments.map_tensors(lazy_bits.resolved, values)
        key: list[Any] = [torch.get_default_dtype()]
        operands: list[Node] = []
        scalars = []
        inputs = self._lowering.inputs
        for position, value in enumerate(values):
            if isinstance(value, torch.Tensor):
                _add_tensor(value, key, [] if position in self._outs else operands)
            elif position in inputs and type(value) in NUMBERS:
                scalars.append(value)
                key += (
                    type(value),
                    bisect.bisect_left(_LIMITS, value),
                    bisect.bisect(_LIMITS, value),
                )
            else:
                _add_other(value, key, operands)
        if self._writes:
            key.append(_overlaps(values))

        plan = self._plan(tuple(key), values)
        if self._lowering.draws:
            scalars += rng.next_counter(values)
        node = Node(plan.call, tuple(operands), tuple(scalars), plan.first_type)
        step.note_call(plan.call)
        if plan.has_checks:
            pending.checks[node] = threading.current_thread()
        if len(plan.results) == 1 and not self._returns_list:
            return _deliver(plan.results[0], node, values)
        if not plan.results:
            return None
        is_shared = len(plan.call.result_types) > 1
        return tuple(
            _deliver(
                each,
                Node(each.position, (node,), (), each.type) if each and is_shared else node,
                values,
            )
            for each in plan.results
        )

    def _plan(self, key: Hashable, values: Sequence[Any]) -> Plan:
        plan = self._plans.get(key)
        if plan is None:
            arguments.require_one_device(self._op, values)
            try:
                plan = make_plan(self._op, self._lowering, values)
            except (Unsupported, IRError) as refusal:
                plan = str(refusal)
            if len(self._plans) >= _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = plan
        if isinstance(plan, str):
            raise Unsupported(plan)
        return plan


def _add_tensor(tensor: torch.Tensor, key: list[Hashable], operands: list[Node]) -> None:
    layout = (tensor.shape, tensor.stride(), tensor.dtype)
    key.append(layout)
    storage = getattr(tensor.untyped_storage(), "pyxc_storage", None)
    if storage is None:
        _add_host_tensor(tensor, key, operands)
        return
    may_be_new_weight = storage.before is None and storage.version is None
    if may_be_new_weight and isinstance(torch_internals.base_of(tensor), torch.nn.Parameter):
        storage.version = Version()
        scheduler.weights.add(storage)
    operands.append(views.read(tensor, storage, layout))


def _add_host_tensor(tensor: torch.Tensor, key: list[Hashable], operands: list[Node]) -> None:
    if not tensor.is_cpu or not layouts.is_compilable(tensor.shape, tensor.dtype):
        raise Unsupported(f"a {tensor.dtype} operand on {tensor.device} has no compiled form")
    operands.append(host.upload(tensor))
    # The CPU kernel checks indices from the host at the call, so their range is part of the key.
    key.append("host")
    if tensor.numel() and not operands[-1].type.dtype.is_inexact:
        array = operands[-1].buffer.array  # type: ignore[union-attr]
        key += (int(array.min()), int(array.max()))


def _add_other(value: Any, key: list[Hashable], operands: list[Node]) -> None:
    if value is None or type(value) is int:
        key.append(value)
    elif isinstance(value, list | tuple):
        key += (list, len(value))
        for each in value:
            if isinstance(each, torch.Tensor):
                _add_tensor(each, key, operands)
            else:
                _add_other(each, key, operands)
    else:
        key.append(torch.Generator if isinstance(value, torch.Generator) else exact_key(value))


def _overlaps(values: Sequence[Any]) -> Hashable:
    """Which tensors share memory and how far apart: PyTorch refuses some such writes."""
    tensors = list(arguments.tensors_in(values))
    memories = [id(tensor.untyped_storage()) for tensor in tensors]
    if len(set(memories)) == len(memories):
        return None
    firsts = [memories.index(memory) for memory in memories]
    return tuple(
        (first, tensor.storage_offset() - tensors[first].storage_offset())
        for tensor, first in zip(tensors, firsts, strict=True)
    )


def _deliver(result: Result | None, node: Node, values: Sequence[Any]) -> torch.Tensor | None:
    """Puts a result into a new tensor, or into the argument that the op writes."""
    if result is None:
        return None
    if result.target is None:
        tensor, storage = new_tensor(result.layout, result.size, result.is_contiguous)
        if result.size:
            storage.assign(node, result.layout)
        return tensor
    target: torch.Tensor = values[result.target]
    if target.shape != result.layout[0]:
        allocation.resize(target, result.layout[0], result.layout[1])
    if result.conversion is not None:
        node = Node(result.conversion, (node,), (), result.conversion.result_types[0])
    views.write(target, storage_of(target), result.layout, node)
    return target
