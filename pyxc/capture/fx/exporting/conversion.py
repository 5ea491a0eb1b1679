"""Lowers an exported FX graph to primitives, and goes on past each call that it cannot lower."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves, tree_map_only

from pyxc.capture.fx.exporting import numbers, sources
from pyxc.capture.fx.exporting.padding import DEPENDS_ON_DATA, Padder
from pyxc.capture.fx.exporting.refusals import Refusal
from pyxc.capture.fx.exporting.symbols import Symbols
from pyxc.capture.fx.importer import Converter, lowering_of
from pyxc.errors import IRError, Unsupported
from pyxc.ir import ops
from pyxc.ir.builder import building, emit
from pyxc.ir.dims import Dim, SymbolicDim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library import control_flow
from pyxc.lower.aten import lower_aten, schemas
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import RuntimeScalar, cast
from pyxc.lower.aten.registry import aten

# Hints for the tracer, which adds its own assertions for whatever must hold at run time.
_HINTS = (
    aten.sym_constrain_range.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range_for_size.default,
)


class _Tainted(Exception):
    """An operand comes from a refused call, and has no type that the IR could give it."""


def uses_rng(module: fx.GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    found = (lowering_of(node) for graph in graphs for node in graph.nodes)
    return any(each and each.uses_rng for each in found)


class Lowerer(Converter):
    """Adds to the graph under construction. `random` is the RNG's seed and offset, or empty."""

    def __init__(
        self, symbols: Symbols, refusals: list[Refusal], random: Sequence[Value], depth: int = 0
    ) -> None:
        super().__init__(self._next_rng_counter)
        self._symbols, self._refusals, self._depth = symbols, refusals, depth
        self.random = list(random)
        self._lost: set[fx.Node] = set()
        self._padder = Padder(self)

    def run(self, module: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """Each argument and result is a `Value`, a `RuntimeScalar`, a dimension or a constant."""
        given = zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True)
        self.made |= dict(given)
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.made[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                with building(built := Graph()):
                    self._try(node)
                location = sources.location_of(node)
                for each in built.nodes:
                    each.location = location
                    emit(each)
        for node in module.graph.output_node().all_input_nodes:
            if node not in self._lost and self._padder.is_padded(node):
                self._refuse(self._padder.origin(node), f"{DEPENDS_ON_DATA}, and is a result's")
                self._lost.add(node)
        results = module.graph.output_node().args[0]
        results = results if isinstance(results, list | tuple) else [results]
        return [self.made.get(each) if isinstance(each, fx.Node) else each for each in results]

    def dim(self, size: Any) -> Dim:
        return self._symbols.dim(size)

    def place(self, call: Node) -> Sequence[Value]:
        lowered = lower_aten(Graph(list(call.operands), [call], list(call.results)))
        for node in lowered.nodes:
            emit(node)
        return lowered.outputs

    def _next_rng_counter(self) -> tuple[Value, Value]:
        seed, count = self.random
        self.random = [seed, count + 1]
        return seed, count

    def _try(self, node: fx.Node) -> None:
        try:
            self._convert(node)
            return
        except _Tainted:
            pass
        except (Unsupported, IRError) as error:
            self._refuse(node, str(error))
        except TypeError:
            # A lowering that was written for fixed sizes compares them or counts up to them.
            if not any(map(_is_symbolic, [node, *node.all_input_nodes])):
                raise
            self._refuse(node, "it needs fixed sizes")
        try:
            example = node.meta.get("val")
            self.made[node] = tree_map_only(torch.Tensor | numbers.Symbolic, self._blank, example)
        except Unsupported:
            self._lost.add(node)

    def _blank(self, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            return Value(self.type_of(example))
        raise Unsupported("a number is not known")

    def _refuse(self, node: fx.Node, reason: str) -> None:
        name = str(node.target) if hasattr(node.target, "overloadpacket") else _name_of(node.target)
        reason = reason.replace(str(node.target), "it")
        if reason == DEPENDS_ON_DATA and (origin := self._padder.origin(node)) is not node:
            reason += f", from {origin.target} at {sources.line_of(origin)}"
        self._refusals.append(Refusal(name, reason, sources.line_of(node)))

    def _convert(self, node: fx.Node) -> None:
        op, example = node.target, node.meta.get("val")
        is_number = isinstance(example, int | float | numbers.Symbolic)
        if not self._lost.isdisjoint(node.all_input_nodes):
            if schemas.overload_named(str(op)) and _has_tensors(node) and not lowering_of(node):
                raise Unsupported("it has no lowering")
            raise _Tainted
        arguments: Any = fx.node.map_arg(node.args, self.made.__getitem__)
        if op is operator.getitem:
            self.add_call(node)
        elif op not in _HINTS and self._padder.takes(node):
            self._padder.lower(node)
        elif op is torch.ops.higher_order.cond:
            self.made[node] = self._cond(node, *arguments)
        elif op is torch.ops.higher_order.while_loop:
            self.made[node] = self._while_loop(node, *arguments)
        elif op is aten._assert_scalar.default:
            self._assert(node.args[0], *arguments)
        elif op in _HINTS:
            pass
        elif is_number:
            self.made[node] = self._number(node, arguments)
        elif op in numbers.POSITIONED and any(isinstance(x, RuntimeScalar) for x in arguments):
            ordered = schemas.in_order(op, arguments, node.kwargs)
            self.made[node] = numbers.at_position(op, ordered, self.type_of(example))
        else:
            self.add_call(node)

    def _number(self, node: fx.Node, arguments: Any) -> Any:
        example = node.meta["val"]
        if not isinstance(example, numbers.Symbolic):
            return example
        is_sizes = not any(isinstance(x, Value | RuntimeScalar) for x in arguments)
        reads_layout = str(node.target).startswith("aten.sym_")
        if isinstance(example, torch.SymInt) and (is_sizes or reads_layout):
            try:
                return self.dim(example)
            except Unsupported:
                if reads_layout:
                    raise
        operands = list(map(as_value, arguments))
        return numbers.compute(node.target, operands, numbers.dtype_of(example))

    def _assert(self, source: Any, holds: Any, message: str) -> None:
        example = source.meta.get("val") if isinstance(source, fx.Node) else source
        fact = example.node.expr if isinstance(example, torch.SymBool) else None
        if fact is not None and not self._depth and self._symbols.knows(fact):
            # Check it before the program runs, since bad sizes could index out of bounds.
            self._symbols.assume(fact)
        check_all(cast(as_value(holds), DType.i1), "RuntimeError", message)

    def _cond(self, node: fx.Node, flag: Any, then: Any, otherwise: Any, operands: Any) -> Any:
        def body(module: fx.GraphModule, *inputs: Value) -> list[Value]:
            inner, given = self._nested(inputs)
            results = inner.run(module, _refilled(operands, given))
            return [*inner.random, *inner.values(results)]

        first, second = (functools.partial(body, each) for each in (then, otherwise))
        passed = [*self.random, *map(as_value, filter(_is_passed, operands))]
        return self._results(node, control_flow.branch(_as_flag(flag), first, second, passed))

    def _while_loop(self, node: fx.Node, test: Any, body: Any, carried: Any, fixed: Any) -> Any:
        carried = [x if isinstance(x, Value) else RuntimeScalar(as_value(x)) for x in carried]
        state = [*carried, *fixed]

        def goes_on(lowerer: Lowerer, now: list[Any]) -> Value:
            inner, _ = lowerer._nested(lowerer.random)
            flag, lowerer.random = *inner.values(inner.run(test, now)), inner.random
            return _as_flag(flag)

        def turn(*inputs: Value) -> list[Value]:
            inner, given = self._nested(inputs)
            now = _refilled(state, given)
            now[: len(carried)] = _refilled(carried, iter(inner.values(inner.run(body, now))))
            return [goes_on(inner, now), *inner.random, *map(as_value, filter(_is_passed, now))]

        first = goes_on(self, state)
        passed = [*self.random, *map(as_value, filter(_is_passed, state))]
        return self._results(node, control_flow.loop(first, turn, passed))

    def _nested(self, inputs: Sequence[Value]) -> tuple["Lowerer", Iterator[Value]]:
        """The lowerer of a region that takes the random state first, and its other inputs."""
        count = len(self.random)
        inner = Lowerer(self._symbols, self._refusals, inputs[:count], self._depth + 1)
        return inner, iter(inputs[count:])

    def values(self, results: Sequence[Any]) -> list[Value]:
        if self._lost:
            raise _Tainted
        return [as_value(each) for each in results if each is not None]

    def _results(self, node: fx.Node, values: Sequence[Value]) -> list[Any]:
        count = len(self.random)
        self.random, given = list(values[:count]), iter(values[count:])
        return [
            each
            if each is None
            else next(given)
            if torch.is_tensor(each)
            else RuntimeScalar(next(given))
            for each in node.meta["val"]
        ]


def as_value(x: Any) -> Value:
    """A tensor as it is, and any kind of number as a tensor with no axes."""
    if isinstance(x, Value | RuntimeScalar):
        return x if isinstance(x, Value) else x.value
    if not isinstance(x, int | float | SymbolicDim):
        raise Unsupported(f"it takes a {type(x).__name__} where a number is expected")
    return ops.scalar(x, DType.i64 if isinstance(x, SymbolicDim) else numbers.dtype_of(x))


def _as_flag(x: Any) -> Value:
    return ops.reshape(cast(as_value(x), DType.i1), ())


def _is_passed(x: Any) -> bool:
    """Whether it is a region's operand. Sizes are not, as symbols are visible inside regions."""
    return isinstance(x, Value | RuntimeScalar)


def _refilled(operands: Sequence[Any], given: Iterator[Value]) -> list[Any]:
    def inside(x: Any) -> Any:
        return RuntimeScalar(next(given)) if isinstance(x, RuntimeScalar) else next(given)

    return [inside(x) if _is_passed(x) else x for x in operands]


def _has_tensors(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor | tuple | list)


def _is_symbolic(node: fx.Node) -> bool:
    """A size that the trace specialized to a constant may still be a `SymInt`, with no symbols."""
    examples = tree_leaves(node.meta.get("val"))
    sizes = (n for each in examples for n in (each.shape if torch.is_tensor(each) else [each]))
    return any(isinstance(n, torch.SymInt) and n.node.expr.free_symbols for n in sizes)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", function))
