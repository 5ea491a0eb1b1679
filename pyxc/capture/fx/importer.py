"""Turns the nodes of an FX graph of ATen calls into IR nodes."""

import contextlib
import copy
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast

import sympy
import torch
from torch.utils._pytree import tree_leaves

from pyxc.capture.core import layouts, probe
from pyxc.capture.core.arguments import tensors_in
from pyxc.capture.core.precision import allows_tf32
from pyxc.capture.fx import size_floats
from pyxc.capture.fx.symbolic_sizes import as_dim
from pyxc.capture.recording.plans import plain_attribute
from pyxc.errors import Unsupported
from pyxc.ir.dims import Dim
from pyxc.ir.graph import ForeignOp, Graph, Node, OperandRef, Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten import lowering_for, schemas
from pyxc.lower.aten.higher_order import SCAN
from pyxc.lower.aten.promotion import RuntimeScalar, ir_dtype
from pyxc.lower.aten.registry import Lowering

# Gives the seed and the offset for the next call that uses the RNG.
Counter = Callable[[], tuple[Value, Value | int]]

_NOT_HELD = "as_strided may reach memory that the graph does not hold"


class Converter:
    """`made` holds what each FX node has become. `sizes`, if given, holds every known symbol."""

    def __init__(self, counter: Counter, sizes: Mapping[str, Dim] | None = None) -> None:
        self.graph = Graph()
        self.made: dict[torch.fx.Node, Any] = {}
        self._counter = counter
        self._sizes = sizes

    def add_input(self, node: torch.fx.Node) -> None:
        self.made[node] = Value(self.type_of(node.meta.get("val")))
        self.graph.inputs.append(self.made[node])

    def add_call(self, node: torch.fx.Node) -> None:
        if node.target is operator.getitem:
            self.made[node] = self.made[node.args[0]][node.args[1]]  # type: ignore[index]
            return
        example = results_of(node)
        if node.target is torch.ops.aten.as_strided.default:
            call = self._strided_view(node)
        else:
            call = self._scan(node) if str(node.target) == "scan" else self._call(node)
        results = iter(self.place(call))
        if isinstance(example, torch.Tensor):
            self.made[node] = next(results)
        else:
            self.made[node] = [None if each is None else next(results) for each in example or ()]

    def place(self, call: Node) -> Sequence[Value]:
        self.graph.nodes.append(call)
        return call.results

    def _call(self, node: torch.fx.Node) -> Node:
        op, example, found = node.target, results_of(node), lowering_of(node)
        if found is None:
            raise Unsupported(f"{op} has no lowering")
        operands: list[Value] = []

        def describe(value: Any, may_vary: bool = False) -> Any:
            if isinstance(value, list | tuple) and not isinstance(value, RuntimeScalar):
                return tuple(map(describe, value))
            if isinstance(value, torch.fx.Node):
                value = self._argument(value, may_vary)
            elif not isinstance(value, RuntimeScalar):
                return plain_attribute(value)
            if isinstance(value, RuntimeScalar) and not may_vary:
                raise Unsupported(f"{op} cannot take a number that is known only at run time")
            if not isinstance(value, Value | RuntimeScalar):
                return value
            operands.append(value if isinstance(value, Value) else value.value)
            return OperandRef(len(operands) - 1, is_scalar=isinstance(value, RuntimeScalar))

        given = schemas.in_order(op, node.args, node.kwargs)
        attributes = {
            each.name: describe(value, position in found.dynamic_scalars)
            for position, (each, value) in enumerate(zip(schemas.arguments(op), given, strict=True))
            if each.affects_value
        }
        if found.uses_rng:
            if any(
                "Generator" in each.type and v
                for each, v in zip(schemas.arguments(op), given, strict=True)
            ):
                raise Unsupported("it uses its own torch.Generator")
            for name, part in zip(("seed", "offset"), self._counter(), strict=True):
                attributes[name] = describe(
                    RuntimeScalar(part) if isinstance(part, Value) else part, True
                )
        if (
            found.takes_tf32
            and example.dtype is torch.float32
            and not example.is_cpu
            and allows_tf32()
        ):
            attributes["tf32"] = True
        if op is torch.ops.aten.as_strided_scatter.default:
            attributes["layout"] = self._whole_layout(given[0].meta["val"])
        results = [example] if isinstance(example, torch.Tensor) else example or []
        types = [self.type_of(each) for each in results if each is not None]
        return _with_scalars_last(
            Node(ForeignOp(schemas.text_name(op)), operands, attributes, types)
        )

    def _argument(self, node: torch.fx.Node, may_vary: bool) -> Any:
        example = node.meta.get("val")
        if node not in self.made:
            return self._scalar(example)
        if isinstance(self.made[node], RuntimeScalar) and not may_vary:
            # A size may have been computed by way of floats, as `int(height * 0.5)` is.
            with contextlib.suppress(Unsupported):
                return self.dim(example)
        return self.made[node]

    def _scan(self, node: torch.fx.Node) -> Node:
        getter, *lists = cast(Any, node.args)
        step = operator.attrgetter(getter.target)(node.graph.owning_module)
        # Sizes are not operands, since symbols are visible inside a region.
        groups = [[self.made[x] for x in each if _is_tensor(x)] for each in lists]
        if not groups[1] or groups[1][0].shape[0] == 0:
            raise Unsupported("it has no step to take")
        places = map(OperandRef, itertools.count())
        names = ("initial", "sequences", "others")
        attributes = {n: tuple(next(places) for _ in g) for n, g in zip(names, groups, strict=True)}
        types = [self.type_of(each) for each in node.meta["val"] if each is not None]
        operands = [each for group in groups for each in group]
        return Node(SCAN, operands, {**attributes, "step": self._region(step)}, types)

    def _region(self, module: torch.fx.GraphModule) -> Graph:
        inner, graph = _RegionConverter(self), copy.deepcopy(module.graph)
        graph.owning_module = module
        for node in graph.nodes:
            if torch.Tag.view_copy in getattr(node.target, "tags", ()):
                # A graph of values has no aliases, so a view serves for its copy.
                view = schemas.overload_named(str(node.target).replace("_copy.", "."))
                node.target = view or node.target
            if node.op == "placeholder" and _is_tensor(node):
                inner.add_input(node)
            elif node.op == "call_function" and node.users and tensors_in(node.meta.get("val")):
                inner.add_call(node)
            elif node.op == "call_function" and _may_raise(node):
                raise Unsupported(f"its step calls {node.target}")
        results = tree_leaves(graph.output_node().args)
        if not all(each is None or each in inner.made for each in results):
            raise Unsupported("its step returns a number or a constant")
        inner.graph.outputs = [inner.made[each] for each in results if each is not None]
        return inner.graph

    def _scalar(self, example: Any) -> Dim | float | RuntimeScalar:
        if not isinstance(example, torch.SymFloat):
            return self.dim(example)
        expression = _with_known_sizes(example.node.expr, self._sizes)
        if not expression.free_symbols:
            return float(expression)
        return RuntimeScalar(size_floats.computed(expression, as_dim, self.place))

    def _strided_view(self, node: torch.fx.Node) -> Node:
        """`as_strided` addresses memory, so it reads the tensor that its operand is a view of."""
        view = node.meta["val"]
        owner = next(
            each
            for each in node.graph.nodes
            if isinstance(each.meta.get("val"), torch.Tensor)
            and each.meta["val"].untyped_storage() is view.untyped_storage()
        )
        base = owner.meta["val"]
        if owner not in self.made or base.dtype is not view.dtype:
            raise Unsupported(_NOT_HELD)
        attributes = {
            "self": OperandRef(0),
            "size": tuple(map(self.dim, view.shape)),
            "stride": tuple(map(self.dim, view.stride())),
            "storage_offset": self.dim(view.storage_offset()),
            "layout": self._whole_layout(base),
        }
        op = ForeignOp("aten.as_strided")
        return Node(op, [self.made[owner]], attributes, [self.type_of(view)])

    def _whole_layout(self, example: torch.Tensor) -> tuple[Dim, ...]:
        """The strides with which a tensor fills its memory."""
        if not layouts.fills(layouts.layout_of(example), example.untyped_storage().nbytes()):
            raise Unsupported(_NOT_HELD)
        return tuple(map(self.dim, example.stride()))

    def type_of(self, example: Any) -> TensorType:
        is_plain = isinstance(example, torch.Tensor) and example.layout is torch.strided
        if not (is_plain and layouts.is_compilable(example.shape, example.dtype)):
            raise Unsupported("an operand or a result is not a dense tensor of a compiled dtype")
        return TensorType(ir_dtype(example.dtype), tuple(map(self.dim, example.shape)))

    def dim(self, size: Any) -> Dim:
        return dim_of(size, self._sizes)


class _RegionConverter(Converter):
    def __init__(self, outer: Converter) -> None:
        super().__init__(self._refuse_rng, outer._sizes)
        self._outer = outer

    def _refuse_rng(self) -> NoReturn:
        raise Unsupported("its step draws random numbers")

    def dim(self, size: Any) -> Dim:
        return self._outer.dim(size)


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, torch.fx.Node) and torch.is_tensor(argument.meta.get("val"))


def _may_raise(node: torch.fx.Node) -> bool:
    is_hint = node.target is torch.ops.aten._assert_tensor_metadata.default
    return node.is_impure() and not is_hint


def results_of(node: torch.fx.Node) -> Any:
    """The node's example results, without any gradient that a meta kernel added unasked."""
    example = node.meta.get("val")
    if isinstance(example, list | tuple) and lowering_of(node):
        given = schemas.in_order(node.target, node.args, node.kwargs)
        return probe.listed_results(node.target, given, example)
    return example


def lowering_of(node: torch.fx.Node) -> Lowering | None:
    return lowering_for(node.target) if schemas.overload_named(str(node.target)) else None


def dim_of(size: Any, sizes: Mapping[str, Dim] | None) -> Dim:
    if isinstance(size, int):
        return size
    if not isinstance(size, torch.SymInt):
        raise Unsupported(f"{size} is known only at run time")
    return as_dim(_with_known_sizes(size.node.expr, sizes))


def _with_known_sizes(expression: Any, sizes: Mapping[str, Dim] | None) -> Any:
    if sizes is None:
        return expression
    values = {each: sizes.get(each.name) for each in expression.free_symbols}
    if None in values.values():
        raise Unsupported(f"{expression} depends on data")
    return expression.xreplace({s: sympy.Integer(n) for s, n in values.items() if type(n) is int})


def _with_scalars_last(call: Node) -> Node:
    """Moves the scalar operands to the end, which is where a replay expects them."""
    scalars = [e.position for e in call.attributes.values() if getattr(e, "is_scalar", False)]
    order = [at for at in range(len(call.operands)) if at not in scalars] + scalars

    def renumbered(attribute: Any) -> Any:
        if isinstance(attribute, OperandRef):
            return OperandRef(order.index(attribute.position), attribute.is_scalar)
        return tuple(map(renumbered, attribute)) if type(attribute) is tuple else attribute

    attributes = {name: renumbered(each) for name, each in call.attributes.items()}
    return Node(call.op, [call.operands[at] for at in order], attributes, call.result_types)
