"""The module that IREE gets: StableHLO, plus IREE's own ops where they are needed or faster."""

from collections.abc import Callable, Hashable, Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.types import TensorType
from pyxc.lower.bufferization import donations_of
from pyxc.lower.bufferization.globals import ModuleLayout
from pyxc.lower.codegen.mlir import Kernel
from pyxc.lower.stablehlo import mlir
from pyxc.lower.stablehlo.emitter import Emitter, Rules
from pyxc.lower.stablehlo.mlir import Handle, attribute, ir

# `iree_rules` fills this in. A rule there may return None, to leave a node to the portable rule.
IREE_RULES: Rules = {}


class IreeEmitter(Emitter):
    """Reads parameters from globals, and writes results and temporaries to the caller's buffers.

    Left alone, IREE puts all results in one allocation, and allocates afresh at every call.
    """

    header = "module {\n"

    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[Hashable, Kernel] = {}

    def module_text(self, fill: Callable[[], None], **printing: bool) -> str:
        text = super().module_text(fill, **printing)
        # Kernels are text already, and each is declared once.
        kernels = dict.fromkeys(each.text for each in self.kernels.values())
        return text.replace("module {\n", "".join([self.header, *kernels]), 1)

    def node(self, node: Node, operands: list[Handle]) -> Handle | list[Handle]:
        results = IREE_RULES[node.op](self, node, *operands) if node.op in IREE_RULES else None
        if results is None:
            results = super().node(node, operands)
        if node.op in (prims.barrier, prims.while_, prims.if_):
            handles = results if isinstance(results, list) else [results]
            return list(map(self.with_sizes, handles, node.result_types))
        return results

    def region(self, graph: Graph, inputs: Sequence[Handle]) -> list[Handle]:
        return super().region(graph, list(map(self.with_sizes, inputs, graph.input_types)))

    def with_sizes(self, x: Handle, type_: TensorType) -> Handle:
        """States a tensor's sizes again, where IREE would lose track of them."""
        if type_.is_static:
            return x
        sizes = self.symbolic_sizes(type_.shape)
        tied = self.op("flow.tensor.tie_shape", signless(type_), self.to_signless(x, type_), *sizes)
        return self.from_signless(tied, type_)

    def program(self, layout: ModuleLayout) -> None:
        for key, value in layout.parameters.items():
            source = f'#flow.parameter.named<"weights"::{ir.StringAttr.get(key)}>'
            _declare_global(layout.names[value], value.type, source)
        if layout.at_load.outputs:
            self._initializer(layout.at_load, layout.names)
        for title, graph in layout.functions.items():
            self._entry_point(title, graph, layout.names)

    def _entry_point(self, title: str, graph: Graph, names: dict[Value, str]) -> None:
        passed = [each for each in graph.inputs if each not in names]
        roles = [f"iree.abi.output = {n} : index" for n in range(len(graph.outputs))]
        roles += ["iree.abi.transients"] if _has_fixed_workspace(graph) else []
        types = [mlir.tensor_type(each.type) for each in passed]
        donations = donations_of(graph, passed)
        facts = {"iree.reflection": attribute(f'{{pyxc.donations = "{donations}"}}')}
        block = self.function(
            title,
            types + [ir.Type.parse("!hal.buffer")] * len(roles),
            graph,
            arg_attrs=ir.ArrayAttr.get([attribute(f"{{{r}}}") for r in [""] * len(passed) + roles]),
            **(facts if donations else {}),
        )
        with ir.InsertionPoint(block):
            arguments = iter(block.arguments)
            inputs = [
                self._load(names[each], each.type) if each in names else next(arguments)
                for each in graph.inputs
            ]
            self.place_outputs(graph, list(arguments))
            self.function_body(graph, inputs)

    def place_outputs(self, graph: Graph, buffers: Sequence[Handle]) -> None:
        """A hook that gets the caller's buffer for each output, before the body is emitted."""

    def _initializer(self, graph: Graph, names: dict[Value, str]) -> None:
        """Runs the work on parameters once, into globals."""
        for value in graph.outputs:
            _declare_global(names[value], value.type)
        signature = ir.TypeAttr.get(ir.FunctionType.get([], []))
        initializer = ir.Operation.create(
            "util.initializer", attributes={"function_type": signature}, regions=1
        )
        with ir.InsertionPoint(initializer.regions[0].blocks.append()):
            operands = [self._load(names[each], each.type) for each in graph.inputs]
            for value, result in zip(graph.outputs, self.nodes(graph, operands), strict=True):
                target = {"global": ir.FlatSymbolRefAttr.get(names[value])}
                stored = [self.to_signless(result, value.type)]
                ir.Operation.create("util.global.store", operands=stored, attributes=target)
            ir.Operation.create("util.return")

    def _load(self, name: str, type_: TensorType) -> Handle:
        target = {"global": ir.FlatSymbolRefAttr.get(name), "is_immutable": ir.UnitAttr.get()}
        return self.from_signless(self.op("util.global.load", signless(type_), **target), type_)

    # Only StableHLO's ops take unsigned types, so bytes go through IREE's own ops as `i8`.

    def to_signless(self, x: Handle, type_: TensorType) -> Handle:
        return self.op("bitcast_convert", signless(type_), x) if type_.dtype is DType.u8 else x

    def from_signless(self, x: Handle, type_: TensorType) -> Handle:
        return self.op("bitcast_convert", type_, x) if type_.dtype is DType.u8 else x

    # Sizes are `index` values, which IREE keeps on the host and reasons about.

    def fixed_size(self, size: int) -> Handle:
        return self.op("arith.constant", ir.IndexType.get(), value=attribute(f"{size} : index"))

    def size_of_axis(self, tensor: Handle, type_: TensorType, axis: int) -> Handle:
        tensor = self.to_signless(tensor, type_)
        return self.op("tensor.dim", ir.IndexType.get(), tensor, self.fixed_size(axis))

    def add_sizes(self, first: Handle, second: Handle) -> Handle:
        return self.op("arith.addi", ir.IndexType.get(), first, second)

    def multiply_sizes(self, first: Handle, second: Handle) -> Handle:
        return self.op("arith.muli", ir.IndexType.get(), first, second)

    def divide_sizes(self, top: Handle, bottom: Handle) -> Handle:
        return self.op("arith.floordivsi", ir.IndexType.get(), top, bottom)

    def sizes(self, dims: Sequence[Dim]) -> Handle:
        vector = ir.Type.parse(f"tensor<{len(dims)}xindex>")
        return self.op("tensor.from_elements", vector, *map(self.size, dims))

    def symbolic_sizes(self, dims: Sequence[Dim]) -> list[Handle]:
        return [self.size(dim) for dim in dims if not isinstance(dim, int)]

    def segmented(
        self, name: str, result: TensorType, *groups: list[Handle], **more: Handle
    ) -> Handle:
        """Creates an op whose operands come in groups of varying length."""
        lengths = ir.DenseI32ArrayAttr.get([len(group) for group in groups])
        operands = [operand for group in groups for operand in group]
        return self.op(name, result, *operands, operandSegmentSizes=lengths, **more)


def signless(type_: TensorType) -> TensorType:
    return type_.with_dtype(DType.i8) if type_.dtype is DType.u8 else type_


def _has_fixed_workspace(graph: Graph) -> bool:
    branches = any(node.op in (prims.while_, prims.if_) for node in graph.walk())
    return not branches and all(type_.is_static for type_ in graph.input_types)


def _declare_global(name: str, type_: TensorType, source: str | None = None) -> None:
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(mlir.tensor_type(signless(type_))),
    }
    if source:
        attributes["initial_value"] = attribute(f"{source} : {mlir.type_text(signless(type_))}")
    ir.Operation.create("util.global", attributes=attributes)
