"""The `_foreach` ops. Optimizers use them, so their scalars are inputs from the start.

The common ones are recorded as one call, whose body has the op once for each tensor.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

import torch

from pyxc.capture.core import lazy_bits, torch_internals
from pyxc.capture.core.nodes import Call, Node, next_serial
from pyxc.capture.core.state import lock, pending, step
from pyxc.capture.core.storage import is_on_device
from pyxc.capture.execution import scheduler, step_boundaries
from pyxc.capture.graphs.skeletons import add_call
from pyxc.capture.recording.operands import add_other, add_tensor, scalar_key
from pyxc.capture.recording.plans import NUMBERS, CallPlan, type_of
from pyxc.capture.recording.recorder import Recorder, deliver_all
from pyxc.errors import Unsupported
from pyxc.ir.builder import building
from pyxc.ir.graph import ForeignOp, Graph, Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import aten, required_lowering
from pyxc.lower.aten.schemas import Overload
from pyxc.support import interrupts, lru, stats

_MAX_PLANS = 64
_ARITHMETIC = {"Scalar": "Scalar", "ScalarList": "Scalar", "List": "Tensor", "Tensor": "Tensor"}
_WITH_VALUE = {"Scalar": "default", "ScalarList": "default"}
# By the op's name: each `_foreach` overload, and the overload that it applies to each tensor.
_OVERLOADS = {
    **dict.fromkeys(["add", "sub", "mul", "div"], _ARITHMETIC),
    **dict.fromkeys(["addcmul", "addcdiv"], _WITH_VALUE),
    **{name: {"default": "default"} for name in ("sqrt", "neg", "reciprocal", "sign")},
    "lerp": {"Scalar": "Scalar"},
}
_FOR_EACH_TENSOR = {
    getattr(packet, theirs): getattr(getattr(aten, name + suffix), ours)
    for name, overloads in _OVERLOADS.items()
    for suffix in ("", "_")
    for theirs, ours in overloads.items()
    if hasattr(packet := getattr(aten, f"_foreach_{name}{suffix}"), theirs)
} | {aten._foreach_norm.Scalar: aten.linalg_vector_norm.default}


def kernel_for(op: Overload) -> Callable[..., Any]:
    loop, single = torch_internals.composite_kernel(op), _FOR_EACH_TENSOR.get(op)
    at_once = single and _ListRecorder(op, single)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with lock:
            if at_once:
                if step.ended_at:
                    scheduler.flush(wait=False)
                start = perf_counter()
                try:
                    return at_once.record(schemas.in_order(op, args, kwargs))
                except Unsupported:
                    pass
                finally:
                    stats.seconds["recording"] += perf_counter() - start
            first, results = next_serial(), loop(*args, **kwargs)
            if next_serial() > first + 1:
                pending.hyperparameters.append(range(first, next_serial()))
            return results

    return kernel


class _ListRecorder:
    """Records a whole list as one call, or raises `Unsupported` before recording anything."""

    def __init__(self, op: Overload, single: Overload) -> None:
        self._op = ForeignOp(schemas.text_name(op))
        self._recorder = Recorder(single, required_lowering(single))
        self._may_vary = required_lowering(single).dynamic_scalars
        self._defaults = [each.default for each in schemas.arguments(single)]
        self._writes = schemas.arguments(single)[0].is_written
        self._sees_lazy_bits = lazy_bits.reach(op)
        self._is_norm = op is aten._foreach_norm.Scalar
        self._plans: dict[Hashable, CallPlan | None] = {}

    def record(self, values: list[Any]) -> Any:
        if self._is_norm:
            values[2:2] = [None, False]
        targets, key, operands, scalars = values[0], list[Any](), list[Node](), list[Any]()
        if not targets or (self._sees_lazy_bits and lazy_bits.are_set_in(values)):
            raise Unsupported
        for position, value in enumerate(values):
            if type(value) is list and value and isinstance(value[0], torch.Tensor):
                key.append(tuple([add_tensor(each, operands) for each in value]))
            elif position in self._may_vary and type(value) in (list, *NUMBERS):
                numbers = _distinct(value) if type(value) is list else [value]
                scalars += numbers
                key.append((type(value) is list and len(value), *map(scalar_key, numbers)))
            else:
                key.append(add_other(value, operands))
        if (plan := self._plans.get(tuple(key))) is None:
            plan = self._plan(tuple(key), values)
        if self._writes:
            _require_apart(targets, values[1:])
        node = Node(plan.call, tuple(operands), tuple(scalars), plan.first_type)
        step_boundaries.note_call(plan.call, len(targets))
        results = deliver_all(plan, node, targets)
        if not self._writes:
            return results
        torch.autograd.graph.increment_version(targets)
        return None

    def _plan(self, key: Hashable, values: Sequence[Any]) -> CallPlan:
        if key not in self._plans:
            lru.make_room(self._plans, _MAX_PLANS)
            try:
                self._plans[key] = self._new_plan(values)
            except Unsupported:
                self._plans[key] = None
        if (plan := self._plans[key]) is None:
            raise Unsupported
        return plan

    def _new_plan(self, values: Sequence[Any]) -> CallPlan | None:
        count, body = len(values[0]), Graph()
        lists = [each for each in values if type(each) is list]
        tensors = [x for each in lists for x in each if type(x) not in NUMBERS]
        is_plain = all(is_on_device(x) and x.is_floating_point() for x in tensors)
        if not is_plain or any(len(each) != count for each in lists):
            return None
        columns = [each if type(each) is list else [each] * count for each in values]
        rows = [[*row, *self._defaults[len(row) :]] for row in zip(*columns, strict=True)]
        try:
            plans = list(map(self._recorder.plan_for, rows))
        except (Unsupported, RuntimeError) as error:
            interrupts.pass_on(error)
            return None
        results = [plan.results[0] for plan in plans]
        dtypes = plans[0].call.scalar_dtypes
        if any(p.call.scalar_dtypes != dtypes for p in plans) or not all(results):
            return None

        def inputs(types: list[TensorType]) -> list[Value]:
            """One for each row."""
            body.inputs += map(Value, types)
            return body.inputs[-len(types) :] * (count // len(types))

        operands, scalars, unused = [], [], iter(dtypes)
        for each in values:
            given = each if type(each) is list else [each]
            if isinstance(given[0], torch.Tensor):
                operands.append(inputs(list(map(type_of, given))))
        first_scalar = len(body.inputs)
        for position in sorted(self._may_vary):
            value: Any = values[position] if position < len(values) else None
            numbers = value if type(value) is list else [value]
            if value is None:
                scalars.append([self._defaults[position]] * count)
                next(unused)
            elif type(numbers[0]) in NUMBERS:
                scalars.append(inputs([TensorType(next(unused), ())] * len(_distinct(numbers))))
        with building(body):
            for row, plan in enumerate(plans):
                own = ([each[row] for each in group] for group in (operands, scalars))
                body.outputs += add_call(plan.call, *own)
        carried = tuple(each.dtype for each in body.inputs[first_scalar:])
        always = frozenset(range(len(carried)))
        call = Call(self._op, {}, body.output_types, carried, always, body)
        delivered = tuple(
            each._replace(position=row, target=row if self._writes else None)
            for row, each in enumerate(filter(None, results))
        )
        return CallPlan(call, delivered, call.result_types[0], has_checks=False)


def _distinct(numbers: list[Any]) -> list[Any]:
    """Collapses a list of equal numbers, as optimizers pass, so that it is only one input."""
    kinds = set(map(type, numbers))
    if not (kinds and kinds <= NUMBERS):
        raise Unsupported
    first = numbers[0]
    is_uniform = numbers.count(first) == len(numbers) and len(kinds) == 1
    if is_uniform and (first or len({math.copysign(1, each) for each in numbers}) == 1):
        return numbers[:1]
    return numbers


def _require_apart(targets: list[torch.Tensor], others: Sequence[Any]) -> None:
    """Refuses aliased tensors, since in PyTorch's loop a later one sees an earlier update."""
    memory_of = torch.Tensor.untyped_storage
    written = set(map(id, map(memory_of, targets)))
    read = (x for each in others for x in (each if type(each) is list else [each]))
    is_apart = written.isdisjoint([id(memory_of(x)) for x in read if isinstance(x, torch.Tensor)])
    if len(written) < len(targets) or not is_apart or any(map(torch.Tensor.is_inference, targets)):
        raise Unsupported
