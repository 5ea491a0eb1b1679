"""Runs the loop IR on numpy. It tests the kernels of a machine that is not at hand.

It raises `KernelFault` for what real hardware would let pass or crash on: an access out of bounds,
a read of memory that was never written, a data race, or an output that is left incomplete.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pyxc.errors import PyxcError
from pyxc.ir.dims import resolve
from pyxc.ir.dtypes import Array
from pyxc.ir.primitive import PRIMITIVES
from pyxc.lower.codegen.loops import subgroups
from pyxc.lower.codegen.loops.ir import Buffer, Function, Op, Operand, Register, Space, factor_of


class KernelFault(PyxcError):
    """A kernel did what has no defined result."""


def interpret(
    stages: Sequence[Function], operands: Sequence[Array], sizes: Mapping[str, int]
) -> list[Array]:
    """The results, each flat. `operands` are those of the graph's node, and are left unchanged."""
    memories: dict[Buffer, _Memory] = {}
    for function in stages:
        for each in function.buffers(Space.INPUT, Space.INOUT):
            if each.origin:
                memories[each] = memories[each.origin]
                memories[each].space = Space.INPUT
            else:
                memories[each] = _Memory(each, sizes, operands[each.position or 0])
        memories |= {x: _Memory(x, sizes) for x in function.buffers(Space.OUTPUT, Space.SCRATCH)}
        with np.errstate(all="ignore"):
            tasks = range(resolve(function.tasks, sizes))
            _merge([_run_task(function, memories, sizes, task) for task in tasks], "tasks")
    results = [memories[each] for each in stages[-1].buffers(Space.INOUT, Space.OUTPUT)]
    for memory in results:
        if not memory.is_written.all():
            raise KernelFault(f"element {memory.is_written.argmin()} of an output is never written")
    return [each.data for each in results]


class _Memory:
    def __init__(self, buffer: Buffer, sizes: Mapping[str, int], data: Array | None = None) -> None:
        self.space, size = buffer.space, resolve(buffer.size, sizes)
        self.data = np.zeros(size, buffer.dtype.numpy) if data is None else data.flatten()
        self.is_written = np.full(size, data is not None)


class _Accesses:
    """The elements of each memory that a thread or a task has touched, and those it has written."""

    def __init__(self) -> None:
        self.touched: defaultdict[_Memory, set[int]] = defaultdict(set)
        self.written: defaultdict[_Memory, set[int]] = defaultdict(set)

    def add(self, other: "_Accesses") -> None:
        for ours, theirs in (self.touched, other.touched), (self.written, other.written):
            for memory, elements in theirs.items():
                ours[memory] |= elements


def _merge(concurrent: Sequence[_Accesses], who: str) -> _Accesses:
    total = _Accesses()
    for each in concurrent:
        for memory, touched in each.touched.items():
            shared = touched & total.written[memory] | each.written[memory] & total.touched[memory]
            if shared:
                place = f"element {min(shared)} of {memory.space.value} memory"
                raise KernelFault(f"two {who} race for {place}")
        total.add(each)
    return total


def _run_task(
    function: Function, memories: Mapping[Buffer, _Memory], sizes: Mapping[str, int], task: int
) -> _Accesses:
    shared = {**memories, **{x: _Memory(x, sizes) for x in function.buffers(Space.SHARED)}}
    threads = [_Thread(shared, sizes, task, number) for number in range(function.threads)]
    runs, total = [each.run(function.ops) for each in threads], _Accesses()
    while True:
        stops = [next(each, None) for each in runs]
        if any(each is not stops[0] for each in stops):
            raise KernelFault("the threads of a task do not all reach the same barrier")
        if stops[0] is not None and stops[0].name in subgroups.EXCHANGES:
            offers = [each.offer for each in threads]
            for thread, result in zip(threads, subgroups.exchange(stops[0], offers), strict=True):
                thread.offer = result
            continue
        total.add(_merge([each.take_accesses() for each in threads], "threads"))
        if stops[0] is None:
            return total


class _Thread:
    def __init__(
        self, memories: Mapping[Buffer, _Memory], sizes: Mapping[str, int], task: int, number: int
    ) -> None:
        self._memories, self._sizes = memories, sizes
        self._ids = {"task_id": task, "thread_id": number}
        self._values: dict[Operand, Any] = {}
        self._accesses = _Accesses()
        self._copies: list[tuple[_Memory, int, Array]] = []
        # What it gives to an exchange within its subgroup, and then what it gets.
        self.offer: Any = None

    def take_accesses(self) -> _Accesses:
        taken, self._accesses = self._accesses, _Accesses()
        return taken

    def run(self, ops: Sequence[Op]) -> Iterator[Op]:
        """Pauses at each barrier, and at each exchange."""
        values = self._values
        for op in ops:
            operands: list[Any] = [x if isinstance(x, int) else values[x] for x in op.operands]
            if op.name == "barrier":
                yield op
            elif op.name in subgroups.EXCHANGES:
                if op.name == "load_fragments":
                    operands = [self._load(op, operands[0], operands[1], 8, is_aligned=True)]
                self.offer = operands
                yield op
                values[op.results[0]] = self.offer
            elif op.body is None:
                result = self._execute(op, *operands)
                values.update(dict.fromkeys(op.results, result))
            elif op.name == "if":
                yield from self.run(op.body.ops if operands[0][0] else [])
            else:
                carried = operands[3:]
                for counter in range(*operands[:3]):
                    values.update(zip(op.body.arguments, [counter, *carried], strict=True))
                    yield from self.run(op.body.ops)
                    carried = [values[each] for each in op.body.results]
                values.update(zip(op.results, carried, strict=True))

    def _execute(self, op: Op, *operands: Any) -> Any:
        result = op.results[0] if op.results else None
        if op.name in _ON_INDICES:
            return _ON_INDICES[op.name](*operands)
        if op.name == "store":
            self._store(*operands)
            return None
        if op.name in ("async_copy", "await_copies"):
            self._copy(op, *operands)
            return None
        if isinstance(result, Buffer):
            return self._memories.get(result) or _Memory(result, self._sizes)
        if not isinstance(result, Register):
            return (
                resolve(op.attribute, self._sizes) if op.name == "argument" else self._ids[op.name]
            )
        if op.name != "load":
            return np.asarray(_compute(op, result, *operands)).astype(
                result.dtype.numpy, copy=False
            )
        memory, offset = operands
        return self._load(op, memory, offset, result.lanes)

    def _load(
        self, op: Op, memory: _Memory, offset: int, lanes: int, is_aligned: bool = False
    ) -> Array:
        span = self._access(memory, offset, lanes, is_write=False)
        if offset % (lanes if is_aligned else factor_of(op.operands[1]) or 1):
            raise KernelFault(f"a load at {offset} is not aligned")
        if not memory.is_written[span].all():
            raise KernelFault(f"a load from {memory.space.value} memory that was never written")
        return memory.data[span].copy()

    def _store(self, memory: _Memory, offset: int, value: Array) -> None:
        span = self._access(memory, offset, len(value), is_write=True)
        memory.data[span], memory.is_written[span] = value, True

    def _copy(self, op: Op, *operands: Any) -> None:
        """From its start until it is awaited, a copy's target counts as never written."""
        if op.name == "await_copies":
            while self._copies:
                self._store(*self._copies.pop())
            return
        target, place, source, offset, is_read = operands
        value = self._load(op, source, offset, op.attribute, is_aligned=True)
        target.is_written[self._access(target, place, op.attribute, is_write=True)] = False
        self._copies.append((target, place, value if is_read[0] else np.zeros_like(value)))

    def _access(self, memory: _Memory, offset: int, lanes: int, is_write: bool) -> slice:
        if not 0 <= offset <= len(memory.data) - lanes:
            size, name = len(memory.data), memory.space.value
            raise KernelFault(f"{lanes} elements at {offset} are outside {size} of {name} memory")
        if memory.space not in (Space.INPUT, Space.PRIVATE):
            self._accesses.touched[memory].update(range(offset, offset + lanes))
            if is_write:
                self._accesses.written[memory].update(range(offset, offset + lanes))
        return slice(offset, offset + lanes)


def _compute(op: Op, result: Register, *operands: Any) -> Any:
    match op.name:
        case "constant":
            return op.attribute.reshape(-1)
        case "from_index":
            return operands
        case "index.less":
            return [operands[0] < operands[1]]
        case "broadcast":
            return operands[0].repeat(result.lanes)
        case "extract":
            return operands[0][op.attribute : op.attribute + result.lanes]
        case "pack":
            return np.concatenate(operands)
        case "fma":
            return operands[0].astype(np.longdouble) * operands[1] + operands[2]
        case "copysign":
            return np.copysign(*operands)
        case "signed_shift":
            return operands[0] >> operands[1]
        case "byte_dot":
            total, unsigned, words = operands
            return total + words.view(np.int8).reshape(-1, 4) @ unsigned.astype(np.int32)
        case "bf16_dot":
            total, pair, words = operands
            terms = words.view(pair.dtype).reshape(-1, 2).astype(np.float32) * pair.astype(
                np.float32
            )
            return total + terms[:, 1] + terms[:, 0]
        case "is_same_memory":
            return [operands[0] is operands[1]]
        case "convert" | "bitcast":
            return PRIMITIVES[op.name].evaluate(*operands, dtype=result.dtype)
        case "div" | "rem" if not result.dtype.is_float and not operands[1].all():
            raise KernelFault("an integer is divided by zero")
    return PRIMITIVES[op.name].evaluate(*operands)


def _unsigned(divide: Callable[[int, int], int]) -> Callable[[int, int], int]:
    def checked(top: int, bottom: int) -> int:
        if top < 0 or bottom <= 0:
            raise KernelFault(f"the index {top} is divided by {bottom}")
        return divide(top, bottom)

    return checked


_ON_INDICES: dict[str, Callable[..., int | None]] = {
    "index.add": operator.add,
    "index.mul": operator.mul,
    "index.div": _unsigned(operator.floordiv),
    "index.rem": _unsigned(operator.mod),
    "index.min": min,
    "index.max": max,
    "to_index": lambda x: int(x[0]),
    # It may be out of bounds.
    "prefetch": lambda memory, offset: None,
}
