"""Walks a graph and builds its module. `rules` says what each primitive becomes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyxc.errors import IRError
from pyxc.ir.dims import Dim, Factor, SymbolicDim
from pyxc.ir.dtypes import Array, DType, Number
from pyxc.ir.graph import ForeignOp, Graph, Node, Op, Value
from pyxc.ir.types import TensorType
from pyxc.lower.stablehlo import mlir
from pyxc.lower.stablehlo.mlir import Handle, ir

Rule = Callable[..., Handle | Sequence[Handle]]
Rules = dict[Op | ForeignOp, Rule]

RULES: Rules = {}

SIZE = TensorType(DType.i64, ())


def emits(*ops: Op, table: Rules = RULES) -> Callable[[Rule], Rule]:
    """Registers a function of the emitter, the node and its emitted operands."""

    def register(rule: Rule) -> Rule:
        table.update(dict.fromkeys(ops, rule))
        return rule

    return register


class Emitter:
    """Emits the portable form."""

    def __init__(self) -> None:
        # Where each symbol can be read: an input, its type and its axis.
        self._symbols: dict[str, tuple[Handle, TensorType, int]] = {}
        self.handles: dict[Value, Handle] = {}

    def module_text(self, fill: Callable[[], None], **printing: bool) -> str:
        with ir.Context(), ir.Location.unknown():
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                fill()
            try:
                module.operation.verify()
            except ir.MLIRError as error:
                raise IRError(f"the emitted StableHLO is not valid: {error}") from None
            return str(module.operation.get_asm(assume_verified=True, **printing))

    def main(self, graph: Graph) -> None:
        block = self.function("main", [mlir.tensor_type(each) for each in graph.input_types], graph)
        with ir.InsertionPoint(block):
            self.function_body(graph, list(block.arguments))

    def function(
        self, name: str, argument_types: list[Handle], graph: Graph, **attributes: Handle
    ) -> Handle:
        """Declares a function, and returns its entry block."""
        results = [mlir.tensor_type(each) for each in graph.output_types]
        signature = ir.TypeAttr.get(ir.FunctionType.get(argument_types, results))
        attributes |= {"sym_name": ir.StringAttr.get(name), "function_type": signature}
        function = ir.Operation.create("func.func", attributes=attributes, regions=1)
        return function.regions[0].blocks.append(*argument_types)

    def function_body(self, graph: Graph, inputs: list[Handle]) -> None:
        self._symbols.clear()
        for value, handle in zip(graph.inputs, inputs, strict=True):
            for axis, dim in enumerate(value.shape):
                if isinstance(dim, SymbolicDim) and dim.name:
                    self._symbols.setdefault(dim.name, (handle, value.type, axis))
        ir.Operation.create("func.return", operands=self.nodes(graph, inputs))

    def nodes(self, graph: Graph, inputs: Sequence[Handle]) -> list[Handle]:
        """Emits the graph's nodes in place, and returns its outputs."""
        handles = self.handles
        handles.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = self.node(node, [handles[each] for each in node.operands])
            results = results if isinstance(results, list) else [results]
            handles.update(zip(node.results, results, strict=True))
        return [handles[output] for output in graph.outputs]

    def region(self, graph: Graph, inputs: Sequence[Handle]) -> list[Handle]:
        """Like `nodes`, where the inputs are the arguments of a new block."""
        return self.nodes(graph, inputs)

    def node(self, node: Node, operands: list[Handle]) -> Handle | list[Handle]:
        if node.op not in RULES:
            raise IRError(f"{node.op.name} has no StableHLO form; rewrite it first")
        return RULES[node.op](self, node, *operands)

    def op(self, name: str, result: Any, *operands: Handle, **attributes: Handle) -> Handle:
        """Creates an op with one result, whose type is ours or MLIR's. `stablehlo.` is implied."""
        return self.op_with_regions(name, [result], operands, (), **attributes)[0]

    def op_with_regions(
        self,
        name: str,
        results: Sequence[Any],
        operands: Sequence[Handle],
        regions: Sequence[Graph],
        **attributes: Handle,
    ) -> list[Handle]:
        created = ir.Operation.create(
            name if "." in name else f"stablehlo.{name}",
            results=[mlir.tensor_type(t) if isinstance(t, TensorType) else t for t in results],
            operands=list(operands),
            attributes=attributes,
            regions=len(regions),
        )
        for region, graph in zip(created.regions, regions, strict=True):
            block = region.blocks.append(*map(mlir.tensor_type, graph.input_types))
            with ir.InsertionPoint(block):
                outputs = self.region(graph, list(block.arguments))
                ir.Operation.create("stablehlo.return", operands=outputs)
        return list(created.results)

    def branch(self, flag: Handle, node: Node, operands: Sequence[Handle]) -> list[Handle]:
        """An `if`, whose regions take no arguments and read the operands from outside."""
        results = [mlir.tensor_type(each) for each in node.result_types]
        created = ir.Operation.create("stablehlo.if", results=results, operands=[flag], regions=2)
        for region, graph in zip(created.regions, (node["then"], node["otherwise"]), strict=True):
            with ir.InsertionPoint(region.blocks.append()):
                ir.Operation.create("stablehlo.return", operands=self.nodes(graph, operands))
        return list(created.results)

    def constant(self, value: Array | Number, dtype: DType) -> Handle:
        array = dtype.cast(value)
        return self.op("constant", TensorType(dtype, array.shape), value=mlir.elements(array))

    def size(self, dim: Dim) -> Handle:
        """A dimension's run-time value."""
        if isinstance(dim, int):
            return self.fixed_size(dim)
        terms = []
        for factors, scale in dim.terms:
            parts = [self._factor(factor) for factor in factors]
            parts += [self.fixed_size(scale)] if scale != 1 or not parts else []
            terms.append(functools.reduce(self.multiply_sizes, parts))
        return functools.reduce(self.add_sizes, terms)

    def _factor(self, factor: Factor) -> Handle:
        if isinstance(factor, str):
            return self.size_of_axis(*self._symbols[factor])
        return self.divide_sizes(self.size(factor.numerator), self.size(factor.denominator))

    def fixed_size(self, size: int) -> Handle:
        return self.constant(size, DType.i64)

    def size_of_axis(self, tensor: Handle, type_: TensorType, axis: int) -> Handle:
        narrow = SIZE.with_dtype(DType.i32)
        size = self.op("get_dimension_size", narrow, tensor, dimension=mlir.integer(axis))
        return self.op("convert", SIZE, size)

    def add_sizes(self, first: Handle, second: Handle) -> Handle:
        return self.op("add", SIZE, first, second)

    def multiply_sizes(self, first: Handle, second: Handle) -> Handle:
        return self.op("multiply", SIZE, first, second)

    def divide_sizes(self, top: Handle, bottom: Handle) -> Handle:
        # `divide` truncates, so first take off the remainder that floor division leaves.
        shifted = self.add_sizes(self.op("remainder", SIZE, top, bottom), bottom)
        left = self.op("remainder", SIZE, shifted, bottom)
        return self.op("divide", SIZE, self.op("subtract", SIZE, top, left), bottom)

    def sizes(self, dims: Sequence[Dim]) -> Handle:
        """Several dimensions as one vector."""
        parts = [self.op("reshape", SIZE.with_shape([1]), self.size(dim)) for dim in dims]
        vector = SIZE.with_shape([len(dims)])
        return self.op("concatenate", vector, *parts, dimension=mlir.integer(0))
