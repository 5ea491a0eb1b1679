"""What all traces of one structure share, from which a graph can be built for any sizes."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from pyxc.capture.core import origins, structures
from pyxc.capture.core.nodes import Call
from pyxc.capture.core.structures import Structure
from pyxc.capture.core.trace import Trace, body_of, instantiate
from pyxc.ir import graph as ir
from pyxc.ir import ops
from pyxc.ir.builder import building, emit
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.passes.editing import splice
from pyxc.ir.types import TensorType

# Laid out as `Trace.sizes` is. A size may be an integer, a dimension or anything hashable.
Sizes = Sequence[tuple[Any, ...]]


class Skeleton:
    """It holds no node, so it keeps no tensor alive. Values are identified by `Trace.places`."""

    def __init__(self, trace: Trace, with_lines: bool = False) -> None:
        place = trace.places.__getitem__
        self.steps: list[tuple[Structure | int, tuple[int, ...]]] = [
            (n.call if type(n.call) is int else n.call.structure, tuple(map(place, n.operands)))
            for n in trace.nodes
        ]
        self.calls = [each for each, _ in self.steps if isinstance(each, Structure)]
        self.leaves = [structures.of_input(leaf.type) for leaf in trace.leaves]
        self.scalar_dtypes = [dtype for each in self.calls for dtype in each.call.scalar_dtypes]
        # Each step's line and body, as in this first trace. They are no part of the structure.
        self._origins = [
            (getattr(node, "line", ""), getattr(node.call, "body", None))
            for node in (trace.nodes if with_lines or origins.are_kept() else ())
        ]

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the structure that is stable across processes."""
        steps = [(getattr(each, "text", each), operands) for each, operands in self.steps]
        return hashlib.sha256(repr((steps, self.leaves)).encode()).hexdigest()

    def leaf_types(self, sizes: Sizes) -> list[TensorType]:
        return list(map(TensorType.with_shape, self.leaves, sizes[len(self.calls) :]))

    def walk(self, sizes: Sizes) -> Iterator[tuple[Call, list[TensorType]]]:
        """Each call with these sizes, and the types of its operands."""
        types = {~at: [each] for at, each in enumerate(self.leaf_types(sizes))}
        for place, (call, operands) in enumerate(self._sized(sizes)):
            if isinstance(call, int):
                types[place] = [types[operands[0]][call]]
            else:
                types[place] = list(call.result_types)
                yield call, [types[each][0] for each in operands]

    def graph(
        self,
        sizes: Sizes,
        scalars: Sequence[Number],
        outputs: Iterable[int],
        scalar_inputs: Sequence[int] = (),
        parameters: Collection[int] = (),
    ) -> ir.Graph:
        """The graph from the leaves, and then the chosen scalars, to the values at `outputs`."""
        promoted = {at: ir.Value(TensorType(self.scalar_dtypes[at], ())) for at in scalar_inputs}
        leaves = list(map(ir.Value, self.leaf_types(sizes)))
        values: dict[int, Sequence[ir.Value]] = {~at: [each] for at, each in enumerate(leaves)}
        graph = ir.Graph([*leaves, *promoted.values()], parameters=frozenset(parameters))
        unused = iter([promoted.get(position, each) for position, each in enumerate(scalars)])
        with building(graph):
            for place, (call, operands) in enumerate(self._sized(sizes)):
                if isinstance(call, int):
                    values[place] = [values[operands[0]][call]]
                else:
                    own, first = [next(unused) for _ in call.scalar_dtypes], len(graph.nodes)
                    values[place] = add_call(call, [values[each][0] for each in operands], own)
                    if self._origins:
                        origins.locate(graph.nodes[first:], *self._origins[place])
        graph.outputs = [values[place][0] for place in outputs]
        return graph

    def _sized(self, sizes: Sizes) -> Iterator[tuple[Call | int, tuple[int, ...]]]:
        sized, unused = functools.cache(Structure.sized), iter(sizes)
        for each, operands in self.steps:
            yield each if isinstance(each, int) else sized(each, next(unused)), operands


def graph_of(trace: Trace, outputs: Iterable[int], scalar_inputs: Sequence[int] = ()) -> ir.Graph:
    """The graph of just this trace, with its sizes built in."""
    return Skeleton(trace).graph(trace.sizes, trace.scalars, outputs, scalar_inputs)


def add_call(
    call: Call, operands: Sequence[ir.Value], scalars: Sequence[ir.Operand]
) -> Sequence[ir.Value]:
    """Adds the call to the graph under construction."""
    if call.body is None:
        return emit(instantiate(call, operands, scalars))
    pairs: Iterable[tuple[Any, DType]] = zip(scalars, call.scalar_dtypes, strict=True)
    numbers = [x if isinstance(x, ir.Value) else ops.scalar(x, dtype) for x, dtype in pairs]
    return splice(body_of(call), [*operands, *numbers])
