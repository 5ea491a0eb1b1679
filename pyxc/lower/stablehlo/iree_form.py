"""The module that IREE gets: StableHLO, plus IREE's own ops where they are needed or faster."""

from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.types import TensorType
from pyxc.lower.stablehlo import mlir, rules
from pyxc.lower.stablehlo.emitter import RULES, SIZE, Emitter, Rules, emits
from pyxc.lower.stablehlo.mlir import Handle, attribute, integers, ir

_IREE_RULES: Rules = dict(RULES)


class IreeEmitter(Emitter):
    """Reads parameters from globals, and writes results and temporaries to the caller's buffers.

    Left alone, IREE puts all results in one allocation, and allocates afresh at every call.
    """

    rules = _IREE_RULES

    def main(self, graph: Graph) -> None:
        types = [mlir.tensor_type(each) for each in graph.input_types]
        names = {position: f"p{n}" for n, position in enumerate(sorted(graph.parameters))}
        for position, name in names.items():
            _declare_parameter(name, _signless(graph.inputs[position].type))
        passed = [type_ for position, type_ in enumerate(types) if position not in names]
        roles = [f"iree.abi.output = {n} : index" for n in range(len(graph.outputs))]
        roles += ["iree.abi.transients"] if _has_fixed_workspace(graph) else []
        block = self.function(
            passed + [ir.Type.parse("!hal.buffer")] * len(roles),
            graph,
            arg_attrs=ir.ArrayAttr.get([attribute(f"{{{r}}}") for r in [""] * len(passed) + roles]),
        )
        with ir.InsertionPoint(block):
            arguments = iter(block.arguments)
            inputs = [
                self._load(names[position], type_) if position in names else next(arguments)
                for position, type_ in enumerate(graph.input_types)
            ]
            self.function_body(graph, inputs)

    def _load(self, name: str, type_: TensorType) -> Handle:
        target = {"global": ir.FlatSymbolRefAttr.get(name), "is_immutable": ir.UnitAttr.get()}
        return self.from_signless(self.op("util.global.load", _signless(type_), **target), type_)

    # Only StableHLO's ops take unsigned types, so bytes go through IREE's own ops as `i8`.

    def to_signless(self, x: Handle, type_: TensorType) -> Handle:
        return self.op("bitcast_convert", _signless(type_), x) if type_.dtype is DType.u8 else x

    def from_signless(self, x: Handle, type_: TensorType) -> Handle:
        return self.op("bitcast_convert", type_, x) if type_.dtype is DType.u8 else x

    # Sizes are `index` values, which IREE keeps on the host and reasons about.

    def fixed_size(self, size: int) -> Handle:
        return self.op("arith.constant", ir.IndexType.get(), value=attribute(f"{size} : index"))

    def size_of_axis(self, tensor: Handle, axis: int) -> Handle:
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


def _signless(type_: TensorType) -> TensorType:
    return type_.with_dtype(DType.i8) if type_.dtype is DType.u8 else type_


def _has_fixed_workspace(graph: Graph) -> bool:
    branches = any(node.op in (prims.while_, prims.if_) for node in graph.walk())
    return not branches and all(type_.is_static for type_ in graph.input_types)


def _declare_parameter(name: str, type_: TensorType) -> None:
    source = f'#flow.parameter.named<"weights"::"{name}"> : {mlir.type_text(type_)}'
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(mlir.tensor_type(type_)),
        "initial_value": attribute(source),
    }
    ir.Operation.create("util.global", attributes=attributes)


@emits(prims.dimension, table=_IREE_RULES)
def _dimension(e: IreeEmitter, node: Node) -> Handle:
    size = e.op("arith.index_cast", ir.IntegerType.get_signless(64), e.size(node["size"]))
    return e.op("tensor.from_elements", SIZE, size)


@emits(prims.reshape, table=_IREE_RULES)
def _reshape(e: IreeEmitter, node: Node, x: Handle) -> Handle:
    """IREE cannot compile `dynamic_reshape`."""
    result = node.result.type
    if result.is_static:
        return rules.reshape(e, node, x)
    sizes = map(e.symbolic_sizes, (node.operands[0].shape, result.shape))
    x = e.to_signless(x, node.operands[0].type)
    return e.from_signless(e.segmented("flow.tensor.reshape", _signless(result), [x], *sizes), result)


@emits(prims.slice_, table=_IREE_RULES)
def _slice(e: IreeEmitter, node: Node, x: Handle) -> Handle:
    if node.operands[0].type.is_static and not node.symbolic_attributes:
        return rules.slice_(e, node, x)
    start, shape = node["start"], node["shape"]
    block = e.segmented(
        "tensor.extract_slice",
        _signless(node.result.type),
        [e.to_signless(x, node.operands[0].type)],
        e.symbolic_sizes(start),
        e.symbolic_sizes(shape),
        [],
        static_offsets=integers(start),
        static_sizes=integers(shape),
        static_strides=integers(node["step"]),
    )
    return e.from_signless(block, node.result.type)


@emits(prims.patches, table=_IREE_RULES)
def _patches(e: IreeEmitter, node: Node, x: Handle) -> Handle:
    """One strided copy, in place of a slice for each place in the window."""
    result, count = _signless(node.result.type), len(node["window"])
    x = e.to_signless(x, node.operands[0].type)
    axes = [f"d{axis}" for axis in range(result.rank)]
    steps = enumerate(zip(node["stride"], node["dilation"], strict=True), start=1)
    source = [axes[0], *(f"d{n} * {by} + d{n + count} * {gap}" for n, (by, gap) in steps), axes[-1]]
    maps = [f"affine_map<({', '.join(axes)}) -> ({', '.join(each)})>" for each in (source, axes)]
    copy = ir.Operation.create(
        "linalg.generic",
        results=[mlir.tensor_type(result)],
        operands=[x, e.op("tensor.empty", result, *e.symbolic_sizes(result.shape))],
        attributes={
            "indexing_maps": ir.ArrayAttr.get([attribute(each) for each in maps]),
            "iterator_types": ir.ArrayAttr.get(
                [attribute("#linalg.iterator_type<parallel>")] * result.rank
            ),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1]),
        },
        regions=1,
    )
    block = copy.regions[0].blocks.append(*[ir.Type.parse(mlir.element_name(result.dtype))] * 2)
    with ir.InsertionPoint(block):
        ir.Operation.create("linalg.yield", operands=[block.arguments[0]])
    return e.from_signless(copy.result, node.result.type)
