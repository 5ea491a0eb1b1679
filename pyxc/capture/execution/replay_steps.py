"""Builds the function that replays a call on CPU tensors, given its operands and scalars."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pyxc.capture.core import arguments, callers, probe, torch_internals
from pyxc.capture.core.nodes import Call
from pyxc.capture.core.tensor_buffers import TensorBuffer, tensor_of
from pyxc.capture.core.trace import body_of, call_of, lowered_call
from pyxc.compiler.program import Program, Runner
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.graph import Graph, OperandRef
from pyxc.ir.library import threefry
from pyxc.ir.types import TensorType, static
from pyxc.lower import extensions
from pyxc.lower.aten import higher_order, recurrent, schemas, strided
from pyxc.lower.aten.promotion import IR_DTYPES, TORCH_DTYPES
from pyxc.lower.aten.registry import aten, required_lowering
from pyxc.runtime.buffers import Buffer
from pyxc.support import ordering

Tensors = Sequence[torch.Tensor]
Step = Callable[[Tensors, Sequence[Number]], Any]

_CPU = torch.device("cpu")
# These are replayed on the evaluator. The CPU's `segment_reduce` reads out of bounds for bad
# lengths, and its `matrix_exp` is wrong in half precision. The last has no CPU kernel.
_NOT_FOR_THE_CPU = (aten.segment_reduce.default, aten.linalg_matrix_exp.default, recurrent.BACKWARD)


def step_for(call: Call) -> Step:
    """It returns a tensor if the call has one result, and otherwise a list."""
    if call.body is not None:
        return _in_turn(body_of(call))
    if call.op in _STORAGE_STEPS:
        return _STORAGE_STEPS[call.op](call)
    if call.op == higher_order.SCAN:
        return _scan(call)
    op = schemas.overload_named(call.op.name)
    if op is aten.native_dropout.default and _is_plain_dropout(call):
        return _dropout
    # Random ops run their lowering, so that they give the same bits as a compiled program. So do
    # custom ops, which may have no CPU kernel, and whose lowerings should not go untried at first.
    if required_lowering(op).uses_rng or op in _NOT_FOR_THE_CPU or schemas.is_custom(op):
        return functools.partial(evaluate, call)
    if op in (aten.view.default, aten._unsafe_view.default):
        return lambda operands, scalars: operands[0].reshape(_types_of(call)[0][0])
    return _copy(call) if op is aten.copy.default else by_kernel(call, op)


def _in_turn(body: Graph) -> Step:
    """Replays the calls of a captured graph in order, freeing each value at its last use."""
    calls = list(map(call_of, body.nodes))
    last_readers = ordering.last_readers(body.nodes, body.outputs)

    def run(operands: Tensors, scalars: Sequence[Number]) -> Any:
        values: dict[object, Any] = dict(zip(body.inputs, [*operands, *scalars], strict=True))
        for node, call in zip(body.nodes, calls, strict=True):
            call.replay = call.replay or step_for(call)
            given = [values[each] for each in node.operands]
            count = len(given) - len(call.scalar_dtypes)
            # A float that comes from the sizes is computed as a tensor.
            given[count:] = [x.item() if type(x) is torch.Tensor else x for x in given[count:]]
            try:
                made = call.replay(given[:count], given[count:])
            except RuntimeError as error:
                if callers.is_interrupt(error):
                    raise
                # The kernel may want other strides. If the data is at fault, this raises too.
                made = evaluate(call, given[:count], given[count:])
            values.update(
                zip(node.results, [made] if len(node.results) == 1 else made, strict=True)
            )
            for operand in node.operands:
                if last_readers.get(operand) is node:
                    values.pop(operand, None)
        results = [values[each] for each in body.outputs]
        return results[0] if len(results) == 1 else results

    return run


def _scan(call: Call) -> Step:
    step, count = _in_turn(call.attributes["step"]), len(call.result_types)

    def run(operands: Tensors, scalars: Sequence[Number]) -> Any:
        carry, sequences, others = (
            [operands[each.position] for each in call.attributes[name]]
            for name in ("initial", "sequences", "others")
        )
        outputs = []
        for slices in zip(*sequences, strict=True):
            made = step([*carry, *slices, *others], ())
            made = [made] if count == 1 else made
            carry = made[: len(carry)]
            outputs.append(made[len(carry) :])
        results = [*map(torch.clone, carry), *map(torch.stack, zip(*outputs, strict=True))]
        return results[0] if count == 1 else results

    return run


def evaluate(call: Call, operands: Tensors, scalars: Sequence[Number]) -> Any:
    """Runs the call's lowering on the reference evaluator."""
    types = tuple(TensorType(IR_DTYPES[each.dtype], tuple(each.shape)) for each in operands)
    numbers = map(Buffer.scalar, scalars, (each.numpy for each in call.scalar_dtypes))
    buffers, error = _evaluator(call, types)([*map(TensorBuffer, operands), *numbers])
    if error:
        raise error
    results = [tensor_of(each).clone() for each in buffers]
    return results[0] if len(results) == 1 else results


@functools.lru_cache(maxsize=256)
def _evaluator(call: Call, operand_types: tuple[TensorType, ...]) -> Runner:
    return Program(lowered_call(call, operand_types)).bind()


extensions.on_change.append(_evaluator.cache_clear)


def by_kernel(call: Call, op: schemas.Overload) -> Step:
    listed = schemas.arguments(op)
    given = [call.attributes.get(each.name, each.default) for each in listed]
    template: list[Any] = [TORCH_DTYPES[e] if isinstance(e, DType) else e for e in given]
    slots = [(at, each) for at, each in enumerate(template) if _refers(each)]
    count = sum(not each.is_keyword for each in listed)
    keywords = [
        (at, each.name)
        for at, each in enumerate(listed)
        if each.is_keyword and not (each.has_default and template[at] is each.default)
    ]
    kernel, types = torch_internals.unwrapped(op), _types_of(call)
    (shape, dtype), is_single = types[0] if types else ((), None), len(types) == 1

    # Fast path: most calls take their tensors first, followed only by constant arguments.
    first_slots = [(at, OperandRef(at)) for at in range(len(slots))]
    rest = (
        template[len(slots) : count]
        if slots == first_slots and len(slots) <= count and not keywords
        else None
    )

    def run(operands: Tensors, scalars: Sequence[Number]) -> Any:
        values = template
        if rest is not None:
            result = kernel(*operands, *rest)
        else:
            values = template.copy()
            for at, slot in slots:
                if type(slot) is OperandRef:
                    values[at] = (scalars if slot.is_scalar else operands)[slot.position]
                else:
                    values[at] = [each and operands[each.position] for each in slot]
            result = kernel(*values[:count], **{name: values[at] for at, name in keywords})
        if type(result) is torch.Tensor and result.dtype is dtype and result.shape == shape:
            return result
        results = [each for each in probe.listed_results(op, values, result) if each is not None]
        # The default dtype may have changed since the call, and some sizes depend on data.
        if [(each.shape, each.dtype) for each in results] != types:
            return evaluate(call, operands, scalars)
        return results[0] if is_single else results

    if op in (aten._linalg_det.default, aten._linalg_slogdet.default):
        # The lowering factors the matrix itself, which the CPU does only if it is not contiguous.
        return lambda operands, scalars: run([operands[0].mT.contiguous().mT], scalars)
    if any(each.dtype.is_complex for each in call.result_types):
        return lambda *given: arguments.map_tensors(torch.resolve_conj, run(*given))
    return run


def _refers(attribute: Any) -> bool:
    parts = attribute if isinstance(attribute, tuple) else [attribute]
    return any(isinstance(each, OperandRef) for each in parts)


def _types_of(call: Call) -> list[tuple[tuple[int, ...], torch.dtype]]:
    return [(tuple(map(static, t.shape)), TORCH_DTYPES[t.dtype]) for t in call.result_types]


def _is_plain_dropout(call: Call) -> bool:
    is_float32 = call.result_types[0].dtype is DType.f32
    return is_float32 and len(call.scalar_dtypes) == 3 and call.attributes["train"] is not False


def _dropout(operands: Tensors, scalars: Sequence[Any]) -> list[torch.Tensor]:
    """Matches dropout's lowering, which on the evaluator would dominate a training step."""
    (x,), (chance, seed, offset) = operands, scalars
    kept = torch.from_numpy(threefry.kept(x.numel(), chance, seed, offset)).view(x.shape)
    rest = 1 - np.float32(chance)
    return [(x * kept).mul_(float(1 / rest) if rest else 0), kept]


def _copy(call: Call) -> Step:
    """Avoids the CPU's functional `copy`, which first clones the destination's whole storage."""
    source = call.attributes["src"]

    def run(operands: Tensors, scalars: Sequence[Number]) -> torch.Tensor:
        new = operands[source.position] if isinstance(source, OperandRef) else source
        return torch.empty_like(operands[0]).copy_(new)

    return run


def _zeros(call: Call) -> Step:
    shape, dtype = _types_of(call)[0]
    return lambda operands, scalars: torch.zeros(shape, dtype=dtype, device=_CPU)


def with_strides(x: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """The same elements with these strides, which are dense. Those of unit axes need no copy."""
    if all(
        old == new or size == 1 for size, old, new in zip(x.shape, x.stride(), strides, strict=True)
    ):
        return x.as_strided(x.shape, strides)
    return torch.empty_strided(x.shape, strides, dtype=x.dtype, device=_CPU).copy_(x)


def _laid_out(call: Call) -> Callable[[torch.Tensor], torch.Tensor]:
    """Puts a storage's contents in memory as the call's `layout` says."""
    layout = call.attributes["layout"]
    moving = [stride for stride in layout if stride]
    if moving == sorted(moving, reverse=True):
        return torch.Tensor.contiguous
    return lambda x: with_strides(x, layout)


def _read(call: Call) -> Step:
    (shape, _), strides, laid_out = _types_of(call)[0], call.attributes["strides"], _laid_out(call)

    def run(operands: Tensors, scalars: Sequence[Any]) -> torch.Tensor:
        memory = laid_out(operands[0])
        return memory.as_strided(shape, strides, memory.storage_offset() + sum(scalars))

    return run


def write(call: Call) -> Callable[..., torch.Tensor]:
    strides, laid_out = call.attributes["strides"], _laid_out(call)
    # Where an axis has stride 0, every element along it is the same one.
    once = tuple(slice(None) if stride else slice(1) for stride in strides)

    def run(operands: Tensors, scalars: Sequence[Any], in_place: bool = False) -> torch.Tensor:
        memory, update = laid_out(operands[0]), operands[1][once]
        memory = memory if in_place else memory.clone()
        offset = memory.storage_offset() + sum(scalars)
        memory.as_strided(update.shape, strides, offset).copy_(update)
        return memory

    return run


def _reinterpret(call: Call) -> Step:
    (_, dtype), laid_out = _types_of(call)[0], _laid_out(call)

    def run(operands: Tensors, scalars: Sequence[Number]) -> torch.Tensor:
        flat = laid_out(operands[0]).as_strided([operands[0].numel()], [1])
        return (flat.clone() if flat.storage_offset() else flat).view(dtype)

    return run


_STORAGE_STEPS: dict[object, Callable[[Call], Step]] = {
    strided.ZEROS: _zeros,
    strided.READ: _read,
    strided.WRITE: write,
    strided.REINTERPRET: _reinterpret,
}
