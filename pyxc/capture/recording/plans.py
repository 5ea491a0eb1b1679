"""Builds the `CallPlan` that tells the recorder how to record one kind of call."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from pyxc.capture.core import layouts, probe
from pyxc.capture.core.nodes import Call, intern
from pyxc.capture.core.precision import allows_tf32
from pyxc.capture.core.storage import Layout
from pyxc.capture.core.trace import lowered_call
from pyxc.compiler.program import require_dtypes
from pyxc.errors import Unsupported
from pyxc.ir import graph as ir
from pyxc.ir.dtypes import DType
from pyxc.ir.passes.checks import checks_in
from pyxc.ir.types import TensorType
from pyxc.lower.aten import schemas
from pyxc.lower.aten.promotion import ir_dtype
from pyxc.lower.aten.registry import Lowering
from pyxc.lower.aten.schemas import Overload
from pyxc.settings import config

NUMBERS = frozenset({bool, int, float})


class Result(NamedTuple):
    """One tensor that a call returns. `target` is the argument that it is written to, if any."""

    position: int
    type: TensorType
    layout: Layout
    size: int
    is_contiguous: bool
    target: int | None = None
    conversion: Call | None = None


class CallPlan(NamedTuple):
    call: Call
    results: tuple[Result | None, ...]
    first_type: TensorType
    has_checks: bool


def make_plan(op: Overload, lowering: Lowering, values: Sequence[Any]) -> CallPlan:
    """Raises what PyTorch raises for a bad call, or `Unsupported` for one that has to fall back."""
    functional = schemas.functional_form(op)
    if functional is None:
        raise Unsupported("it has no functional form")
    attributes, operand_types, scalars = _describe(op, functional, lowering, values)

    returned = probe.infer_outputs(op, values, lowering.probe_value)
    targets = [at for at, each in enumerate(schemas.arguments(op)) if each.is_written]
    if targets and len(targets) != len(returned):
        raise Unsupported("it returns some results and writes others")
    computed = (
        probe.infer_outputs(functional, _for(functional, op, values), lowering.probe_value)
        if targets
        else returned
    )
    types = tuple(type_of(each) for each in computed if each is not None)

    # PyTorch narrows a float scalar only where the call's floats are all narrower.
    floats = {each.dtype.part for each in (*operand_types, *types) if each.dtype.is_inexact}
    is_narrow = floats and DType.f64 not in floats
    carriers = {bool: DType.i1, int: DType.i64, float: DType.f32 if is_narrow else DType.f64}
    dtypes = [carriers[type(scalar)] for scalar in scalars]
    counter = {"seed": len(dtypes), "offset": len(dtypes) + 1} if lowering.uses_rng else {}
    attributes |= {name: ir.OperandRef(at, is_scalar=True) for name, at in counter.items()}
    if lowering.takes_tf32 and types[0].dtype is DType.f32 and allows_tf32():
        attributes["tf32"] = True
    call = Call(
        ir.ForeignOp(schemas.text_name(functional)),
        attributes,
        types,
        (*dtypes, *[DType.i64] * len(counter)),
        frozenset(counter.values()),
    )

    results: list[Result | None] = []
    for at, stand_in in enumerate(returned):
        index = sum(each is not None for each in results)
        target = targets[at] if targets else None
        is_out = target is not None and schemas.arguments(op)[target].is_out
        results.append(
            None if stand_in is None else _result(stand_in, index, types[index], target, is_out)
        )
    # A call that only checks has no result, so its node gets a placeholder type.
    first_type = types[0] if types else TensorType(DType.i1, ())
    call = intern(call)
    return CallPlan(
        call, tuple(results), first_type, trial_lowering_has_checks(call, operand_types)
    )


def type_of(tensor: torch.Tensor) -> TensorType:
    if tensor.dim() > layouts.MAX_RANK:
        raise Unsupported(f"a tensor has more than {layouts.MAX_RANK} axes")
    return TensorType(ir_dtype(tensor.dtype), tuple(tensor.shape))


def plain_attribute(value: Any) -> Any:
    """An argument that is not a tensor, as an attribute that needs no torch."""
    if isinstance(value, torch.dtype):
        return ir_dtype(value)
    if value is None or isinstance(value, str | float | complex):
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    raise Unsupported(f"the argument {value!r} has no compiled form")


def _describe(
    op: Overload, functional: Overload, lowering: Lowering, values: Sequence[Any]
) -> tuple[dict[str, Any], list[TensorType], list[Any]]:
    """The call's attributes, its operands' types, and the scalars that may become inputs."""
    operand_types: list[TensorType] = []
    scalars: list[Any] = []

    def describe(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            operand_types.append(type_of(value))
            return ir.OperandRef(len(operand_types) - 1)
        if isinstance(value, list | tuple):
            return tuple(map(describe, value))
        return plain_attribute(value)

    attributes = {}
    named = (each for each in schemas.arguments(functional) if each.affects_value)
    for position, (argument, value) in enumerate(zip(schemas.arguments(op), values, strict=True)):
        if argument.affects_value:
            name, attribute = next(named).name, describe(value)
            if position in lowering.dynamic_scalars and type(value) in NUMBERS:
                attribute = ir.OperandRef(len(scalars), is_scalar=True)
                scalars.append(value)
            attributes[name] = attribute
    return attributes, operand_types, scalars


def _for(functional: Overload, op: Overload, values: Sequence[Any]) -> list[Any]:
    """The values of a call of `op`, as its functional form takes them."""
    pairs = zip(schemas.arguments(op), values, strict=True)
    given = (value for each, value in pairs if each.affects_value)
    return [next(given) if e.affects_value else e.default for e in schemas.arguments(functional)]


def _result(
    tensor: torch.Tensor, index: int, computed: TensorType, target: int | None, is_out: bool
) -> Result:
    layout, type_ = layouts.layout_of(tensor), type_of(tensor)
    shape, strides, _ = layout
    if target is None and not layouts.is_dense(shape, strides):
        raise Unsupported("its result has gaps or overlaps")
    # An `out=` tensor's dtype can change how an op computes, as well as what it stores.
    if type_.shape != computed.shape or (is_out and type_ != computed):
        raise Unsupported(f"it writes {computed} to a tensor of {type_}")
    conversion = None
    if type_ != computed:
        attributes = {"self": ir.OperandRef(0), "dtype": type_.dtype}
        conversion = intern(Call(ir.ForeignOp("aten._to_copy"), attributes, (type_,)))
    return new_result(index, computed, layout)._replace(target=target, conversion=conversion)


def new_result(position: int, type_: TensorType, layout: Layout) -> Result:
    shape, strides, dtype = layout
    size, in_order = math.prod(shape) * dtype.itemsize, layouts.contiguous_strides(shape)
    return Result(position, type_, layout, size, strides == in_order)


def trial_lowering_has_checks(call: Call, operand_types: Sequence[TensorType]) -> bool:
    """Lowers the call alone, so that a lowering can decline before anything is recorded."""
    lowered = lowered_call(call, tuple(operand_types))
    require_dtypes(lowered, config.target)
    return bool(checks_in(lowered))
