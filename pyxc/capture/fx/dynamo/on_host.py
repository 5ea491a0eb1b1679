"""A segment on CPU tensors, whose program reads and writes their own memory."""

import ctypes
import functools
import weakref
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import fx

from pyxc.capture.core import layouts, lazy_bits, origins, torch_internals
from pyxc.capture.fx.dynamo.segments import Segment
from pyxc.capture.graphs import late_errors, stage_files
from pyxc.compiler.program import Program, Runner
from pyxc.errors import PyxcError
from pyxc.ir import ops
from pyxc.ir.builder import trace
from pyxc.ir.dims import symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Value
from pyxc.ir.passes.editing import splice
from pyxc.ir.types import Axes, TensorType
from pyxc.lower import pipeline
from pyxc.lower.aten.promotion import IR_DTYPES, TORCH_DTYPES
from pyxc.runtime import threads
from pyxc.runtime.buffers import ALIGNMENT, Block, Buffer
from pyxc.settings import config
from pyxc.support import stats


class _Frozen(NamedTuple):
    """A program bound to weights. `state` has their addresses and versions when it was bound."""

    run: Runner
    state: list[tuple[int, object]]
    watchers: object


class HostCall:
    """The program takes each tensor with its axes in the order in which they lie in memory."""

    def __init__(self, segment: Segment, frozen: Container[fx.Node]) -> None:
        self._segment = segment
        self._input_orders = list(map(layouts.memory_order, segment.input_layouts))
        self._output_orders = list(map(layouts.memory_order, segment.output_layouts))
        self._symbols = _symbols_to_pass(segment.graph)
        self._weights = [at for at, node in enumerate(segment.inputs) if node in frozen]
        self._others = [at for at in range(len(segment.inputs)) if at not in self._weights]
        recorded = self._wrapped(with_lines=bool(config.dump_dir))
        self._saved = stage_files.save_segment(recorded) if config.dump_dir else None
        with stats.timing("passes"):
            optimized = pipeline.optimize(recorded)
        self._program = Program(optimized, None if config.execution == "reference" else "cpu")
        self._run = None if self._weights else self._program.bind()
        self._frozen: dict[tuple[int, ...], _Frozen] = {}
        self._lent: dict[int, tuple[object, Buffer]] = {}

    def _wrapped(self, with_lines: bool) -> Graph:
        """Its inputs are the tensors, a dummy buffer for each other symbol, and any RNG seed."""
        segment, count = self._segment, len(self._segment.inputs)

        def body(*inputs: Value) -> list[Value]:
            pairs = zip(inputs, self._input_orders, strict=False)
            operands = [ops.transpose(x, ops.inverse_order(by)) if by else x for x, by in pairs]
            for offset in range(segment.rng_calls):
                operands += [inputs[-1], ops.scalar(offset, DType.i64)]
            outputs = (origins.splice_located if with_lines else splice)(segment.graph, operands)
            results = zip(outputs, self._output_orders, strict=True)
            return [ops.transpose(x, order) if order else x for x, order in results]

        pairs = zip(segment.graph.input_types[:count], self._input_orders, strict=True)
        types = [t.with_shape(t.shape[at] for at in order) if order else t for t, order in pairs]
        types += [TensorType(DType.i8, (symbol(name),)) for name in self._symbols]
        graph = trace(body, *types, *[TensorType(DType.i64, ())] * bool(segment.rng_calls))
        graph.parameters = frozenset(self._weights)
        return graph

    def __call__(self, sizes: Mapping[str, int], *tensors: torch.Tensor) -> list[torch.Tensor]:
        if self._saved:
            self._saved.note_run(sizes)
        threads.use(torch.get_num_threads())
        run = self._run or self._bound_to([tensors[at] for at in self._weights])
        # The list keeps any copies alive, since a lent buffer owns nothing.
        laid_out = [_laid_out(tensors[at], self._input_orders[at]) for at in self._others]
        inputs = list(map(self._lend, self._others, laid_out))
        inputs += [Buffer((sizes[name],), np.dtype(np.int8)) for name in self._symbols]
        if self._segment.rng_calls:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))
            inputs.append(Buffer.scalar(seed, DType.i64.numpy))
        results, outputs = list[torch.Tensor](), list[Buffer]()
        for type_, order in zip(self._segment.graph.output_types, self._output_orders, strict=True):
            shape, dtype = type_.resolved_shape(sizes), TORCH_DTYPES[type_.dtype]
            axes = order or tuple(range(len(shape)))
            results.append(torch.empty_permuted(shape, axes, dtype=dtype, device="cpu"))
            outputs.append(
                self._lend(~len(outputs), results[-1].permute(axes) if order else results[-1])
            )
        _, error = run(inputs, outputs)
        if error:
            self._note_origin(error, tensors, inputs[len(self._others) :])
            raise error
        return results

    def _note_origin(
        self, error: Exception, tensors: Sequence[torch.Tensor], rest: Sequence[Buffer]
    ) -> None:
        laid_out = list(map(_laid_out, tensors, self._input_orders))
        inputs = [*map(_buffer_over, laid_out), *rest]
        late_errors.note_in_graph(error, self._wrapped(with_lines=True), inputs)

    def _lend(self, slot: int, tensor: torch.Tensor) -> Buffer:
        """Caches the buffer over each slot's memory, since importing memory into IREE is slow."""
        place, known = (tensor.data_ptr(), tensor.shape), self._lent.get(slot)
        if known is None or known[0] != place:
            known = self._lent[slot] = place, _buffer_over(tensor)
        return known[1]

    def _bound_to(self, weights: Sequence[torch.Tensor]) -> Runner:
        """Dynamo uses one graph for every instance of a module, so each set of weights is bound."""
        key = tuple(map(id, weights))
        state = [(each.data_ptr(), torch_internals.version_of(each)) for each in weights]
        frozen = self._frozen.get(key)
        if frozen is None or frozen.state != state:
            orders = (self._input_orders[at] for at in self._weights)
            kept = [_laid_out(each.detach(), by) for each, by in zip(weights, orders, strict=True)]
            # An interrupt would be lost in a callback that is written in Python.
            drop = functools.partial(self._frozen.pop, key)
            watchers = [weakref.ref(each, drop) for each in weights]
            run = self._program.bind(list(map(_buffer_over, kept)))
            frozen = self._frozen[key] = _Frozen(run, state, (kept, watchers))
        return frozen.run


def _symbols_to_pass(graph: Graph) -> list[str]:
    """The symbols that the program cannot read from a tensor's shape."""
    given = {size.name for each in graph.inputs for size in each.shape if not isinstance(size, int)}
    return sorted(graph.symbols() - given)


def _laid_out(tensor: torch.Tensor, order: Axes) -> torch.Tensor:
    if order:
        tensor = tensor.permute(order)
    if tensor.is_contiguous() and not (tensor.data_ptr() % ALIGNMENT or lazy_bits.are_set(tensor)):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


def _buffer_over(tensor: torch.Tensor) -> Buffer:
    """It does not keep the tensor's memory alive."""
    shape, dtype = tuple(tensor.shape), IR_DTYPES[tensor.dtype].numpy
    if not tensor.numel():
        return Buffer(shape, dtype)
    if tensor.data_ptr() % ALIGNMENT:
        raise PyxcError(f"pyxc needs PyTorch's allocator to align tensors to {ALIGNMENT} bytes")
    memory = (ctypes.c_ubyte * tensor.nbytes).from_address(tensor.data_ptr())
    return Buffer(shape, dtype, Block.around(np.frombuffer(memoryview(memory), np.uint8)))
