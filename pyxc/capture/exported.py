"""Turns a `torch.export` program into an IR graph, symbolic dimensions and all."""

import functools
import operator
from typing import Any

import sympy
import torch

from pyxc.capture import layouts
from pyxc.capture.plans import plain_attribute
from pyxc.errors import Unsupported
from pyxc.ir import ops
from pyxc.ir.builder import building
from pyxc.ir.dims import Dim, product, symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp, Graph, Node, OperandRef, Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten import lowering_for, schemas
from pyxc.lower.aten.promotion import RuntimeScalar, ir_dtype
from pyxc.lower.aten.registry import Lowering


def graph_of(program: torch.export.ExportedProgram) -> tuple[Graph, list[torch.Tensor]]:
    """The graph, and the values of its parameters, which are its first inputs.

    A graph that draws random numbers takes their seed, an `i64`, as its last input.
    """
    decompositions = torch.export.default_decompositions()
    for op in [op for op in decompositions if lowering_for(op)]:
        del decompositions[op]
    program = program.run_decompositions(decompositions)
    state = program.state_dict | program.constants
    specs = program.graph_signature.input_specs
    weights = [state[spec.target] for spec in specs if spec.target is not None]
    graph = Graph(parameters=frozenset(range(len(weights))))
    made: dict[torch.fx.Node, Any] = {}
    seed = Value(TensorType(DType.i64, ()))
    for node in program.graph.nodes:
        example = node.meta.get("val")
        if node.op == "placeholder":
            made[node] = Value(_type_of(example))
            graph.inputs.append(made[node])
        elif node.op == "output":
            graph.outputs = [made[each] for each in node.args[0]]
        elif node.target is torch.ops.aten._local_scalar_dense.default:
            with building(graph):
                made[node] = RuntimeScalar(ops.reshape(made[node.args[0]], ()))
        elif isinstance(example, torch.SymInt | int):
            made[node] = _dim(example)
        elif node.target is operator.getitem:
            made[node] = made[node.args[0]][node.args[1]]
        elif example is not None or _lowering_of(node):
            graph.nodes.append(_call(node, made, seed, offset=len(graph.nodes)))
            results = iter(graph.nodes[-1].results)
            if isinstance(example, torch.Tensor):
                made[node] = next(results)
            else:
                made[node] = [None if each is None else next(results) for each in example or ()]
    if any(seed in node.operands for node in graph.nodes):
        graph.inputs.append(seed)
    return graph, [weight.detach() for weight in weights]


def _lowering_of(node: torch.fx.Node) -> Lowering | None:
    return lowering_for(node.target) if schemas.overload_named(str(node.target)) else None


def _call(node: torch.fx.Node, made: dict[torch.fx.Node, Any], seed: Value, offset: int) -> Node:
    op, example, found = node.target, node.meta.get("val"), _lowering_of(node)
    if op is torch.ops.aten.as_strided.default:
        return _strided_view(node, made)
    if found is None:
        raise Unsupported(f"{op} has no lowering")
    operands: list[Value] = []

    def describe(value: Any, may_vary: bool = False) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(describe, value))
        if not isinstance(value, torch.fx.Node):
            return plain_attribute(value)
        known = made[value]
        if isinstance(known, RuntimeScalar) and not may_vary:
            raise Unsupported(f"{op} cannot take a number that is known only at run time")
        if not isinstance(known, Value | RuntimeScalar):
            return known
        operands.append(known if isinstance(known, Value) else known.value)
        return OperandRef(len(operands) - 1, is_scalar=isinstance(known, RuntimeScalar))

    pairs = zip(schemas.arguments(op), schemas.in_order(op, node.args, node.kwargs), strict=True)
    attributes = {
        each.name: describe(value, position in found.inputs)
        for position, (each, value) in enumerate(pairs)
        if each.affects_value
    }
    if found.draws:
        attributes |= {"seed": OperandRef(len(operands), is_scalar=True), "offset": offset}
        operands.append(seed)
    results = [example] if isinstance(example, torch.Tensor) else example or []
    types = [_type_of(each) for each in results if each is not None]
    return Node(ForeignOp(schemas.text_name(op)), operands, attributes, types)


def _strided_view(node: torch.fx.Node, made: dict[torch.fx.Node, Any]) -> Node:
    """`as_strided` addresses memory, so it reads the tensor that its operand is a view of."""
    view = node.meta["val"]
    owner = next(
        each
        for each in node.graph.nodes
        if isinstance(each.meta.get("val"), torch.Tensor)
        and each.meta["val"].untyped_storage() is view.untyped_storage()
    )
    base = owner.meta["val"]
    fills = layouts.fills(layouts.layout_of(base), base.untyped_storage().nbytes())
    if not fills or base.dtype is not view.dtype:
        raise Unsupported("as_strided may read memory that the graph does not hold")
    attributes = {
        "self": OperandRef(0),
        "size": tuple(map(_dim, view.shape)),
        "stride": tuple(map(_dim, view.stride())),
        "storage_offset": _dim(view.storage_offset()),
        "layout": tuple(map(_dim, base.stride())),
    }
    return Node(ForeignOp("aten.as_strided"), [made[owner]], attributes, [_type_of(view)])


def _type_of(example: torch.Tensor) -> TensorType:
    return TensorType(ir_dtype(example.dtype), tuple(map(_dim, example.shape)))


def _dim(size: int | torch.SymInt) -> Dim:
    return size if isinstance(size, int) else _expression(size.node.expr)


def _expression(expression: Any) -> Dim:
    if isinstance(expression, sympy.Integer):
        return int(expression)
    if isinstance(expression, sympy.Symbol):
        return symbol(expression.name)
    parts = [_expression(each) for each in expression.args]
    match type(expression).__name__, parts:
        case "Add", _:
            return functools.reduce(lambda total, part: total + part, parts)
        case "Mul", _:
            return product(parts)
        case "Pow", [base, int(exponent)] if exponent > 0:
            return product([base] * exponent)
        case "FloorDiv" | "CleanDiv", [top, bottom]:
            return top // bottom
    raise Unsupported(f"the size {expression} is not made of sums, products and floor divisions")
