"""The primitives that IREE gets as its own ops, or MLIR's, in place of StableHLO's.

Most are here because IREE cannot compile the StableHLO op once a size is symbolic.
"""

import functools
from collections.abc import Callable, Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Node, Op, Value
from pyxc.ir.types import TensorType
from pyxc.lower.stablehlo import linalg, mlir, rules
from pyxc.lower.stablehlo.emitter import RULES, SIZE, Rule, emits
from pyxc.lower.stablehlo.iree_form import IREE_RULES, IreeEmitter, signless
from pyxc.lower.stablehlo.mlir import Handle, attribute, integer, integers, ir


def _replaces(op: Op, only_if_symbolic: bool = True) -> Callable[[Rule], Rule]:
    """Registers a rule whose operands and one result are signless."""

    def register(rule: Rule) -> Rule:
        @emits(op, table=IREE_RULES)
        @functools.wraps(rule)
        def on_signless(e: IreeEmitter, node: Node, *operands: Handle) -> Handle:
            is_static = all(each.type.is_static for each in node.operands + node.results)
            if only_if_symbolic and is_static and not node.symbolic_attributes:
                return None
            types = (operand.type for operand in node.operands)
            result = rule(e, node, *map(e.to_signless, operands, types))
            return e.from_signless(result, node.result.type)

        return rule

    return register


@_replaces(prims.dimension, only_if_symbolic=False)
def _dimension(e: IreeEmitter, node: Node) -> Handle:
    size = e.op("arith.index_cast", ir.IntegerType.get_signless(64), e.size(node["size"]))
    return e.op("tensor.from_elements", SIZE, size)


@_replaces(prims.reshape)
def _reshape(e: IreeEmitter, node: Node, x: Handle) -> Handle:
    sizes = map(e.symbolic_sizes, (node.operands[0].shape, node.result.shape))
    return e.segmented("flow.tensor.reshape", signless(node.result.type), [x], *sizes)


@_replaces(prims.slice_)
def _slice(e: IreeEmitter, node: Node, x: Handle) -> Handle:
    return _on_block(e, "extract_slice", node, [x], node["start"], node["shape"], node["step"])


@_replaces(prims.read_box)
def _read_box(e: IreeEmitter, node: Node, x: Handle, *starts: Handle) -> Handle:
    start = _clamped(e, starts, node.operands[0], node.result)
    return _on_block(e, "extract_slice", node, [x], start, node["shape"], [1] * len(start))


@_replaces(prims.write_box)
def _write_box(e: IreeEmitter, node: Node, x: Handle, update: Handle, *starts: Handle) -> Handle:
    start, shape = _clamped(e, starts, *node.operands[:2]), node.operands[1].shape
    return _on_block(e, "insert_slice", node, [update, x], start, shape, [1] * len(start))


@_replaces(prims.pad)
def _pad(e: IreeEmitter, node: Node, x: Handle, fill: Handle) -> Handle:
    if not node.symbolic_attributes and not any(node["between"]):
        sides = {f"edge_padding_{side}": integers(node[side]) for side in ("low", "high")}
        gaps = integers(node["between"])
        return e.op("pad", signless(node.result.type), x, fill, interior_padding=gaps, **sides)
    filled = _background(e, signless(node.result.type), node.operands[1], fill)
    shape, step = node.operands[0].shape, [gap + 1 for gap in node["between"]]
    return _on_block(e, "insert_slice", node, [x, filled], node["low"], shape, step)


def _background(e: IreeEmitter, type_: TensorType, value: Value, fill: Handle) -> Handle:
    """Two pads would share one from a kernel that reads nothing: `protect_generated_operands`."""
    if value.made_by(prims.constant):
        return linalg.splat(e, type_, e.op("tensor.extract", linalg.scalar_type(type_), fill))
    return linalg.filled(e, type_, e.op("util.optimization_barrier", type_.with_shape(()), fill))


def _clamped(e: IreeEmitter, starts: Sequence[Handle], whole: Value, box: Value) -> list[Handle]:
    index, clamped = ir.IndexType.get(), []
    for start, size, count in zip(starts, whole.shape, box.shape, strict=True):
        last = e.op("arith.index_cast", linalg.scalar_type(SIZE), e.size(size - count))
        zero = e.op("arith.constant", last.type, value=integer(0))
        first = e.op("arith.maxsi", last.type, e.op("tensor.extract", last.type, start), zero)
        clamped.append(e.op("arith.index_cast", index, e.op("arith.minsi", last.type, first, last)))
    return clamped


def _on_block(
    e: IreeEmitter,
    name: str,
    node: Node,
    tensors: list[Handle],
    start: Sequence[Dim | Handle],
    shape: Sequence[Dim],
    step: Sequence[int],
) -> Handle:
    moving = [each for each in start if not isinstance(each, int)]
    return e.segmented(
        f"tensor.{name}",
        signless(node.result.type),
        *([tensor] for tensor in tensors),
        [each if isinstance(each, ir.Value) else e.size(each) for each in moving],
        e.symbolic_sizes(shape),
        [],
        static_offsets=integers(start),
        static_sizes=integers(shape),
        static_strides=integers(step),
    )


@_replaces(prims.gather)
def _gather(e: IreeEmitter, node: Node, table: Handle, rows: Handle) -> Handle:
    result, count = signless(node.result.type), node.operands[1].rank

    def element(row: Handle, _: Handle) -> Handle:
        index = ir.IndexType.get()
        rest = [e.op("linalg.index", index, dim=integer(at)) for at in range(count, result.rank)]
        place = [e.op("arith.index_cast", index, row), *rest]
        return e.op("tensor.extract", linalg.scalar_type(result), table, *place)

    return linalg.generic([(rows, linalg.loops(count))], linalg.empty(e, result), element)


@_replaces(prims.matmul)
def _matmul(e: IreeEmitter, node: Node, x: Handle, y: Handle) -> Handle:
    result = signless(node.result.type)
    *batch, m, n, k = linalg.loops(result.rank + 1)
    of_x = [k, m] if node.attributes.get("transpose_x") else [m, k]
    of_y = [n, k] if node.attributes.get("transpose_y") else [k, n]
    factors, zeros = [(x, batch + of_x), (y, batch + of_y)], linalg.zeros(e, result)
    return linalg.generic(factors, zeros, linalg.multiply_add(e, result), reductions=1)


@_replaces(prims.cumsum, only_if_symbolic=False)
def _cumsum(e: IreeEmitter, node: Node, x: Handle) -> Handle:
    """IREE makes a scan of `reduce_window` too, but not for bytes."""
    result, axis = signless(node.result.type), node["axis"]
    totals = result.with_shape((*result.shape[:axis], *result.shape[axis + 1 :]))
    scan = ir.Operation.create(
        "iree_linalg_ext.scan",
        results=[mlir.tensor_type(each) for each in (result, totals)],
        operands=[x, linalg.empty(e, result), linalg.zeros(e, totals)],
        attributes={
            "dimension": integer(axis),
            "inclusive": attribute("true"),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 2]),
        },
        regions=1,
    )
    element = linalg.scalar_type(result)
    block = scan.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(block):
        total = e.op(f"arith.add{'f' if result.dtype.is_float else 'i'}", element, *block.arguments)
        ir.Operation.create("iree_linalg_ext.yield", operands=[total])
    return scan.results[0]


@_replaces(prims.patches, only_if_symbolic=False)
def _patches(e: IreeEmitter, node: Node, x: Handle) -> Handle:
    """One strided copy, in place of a slice for each place in the window."""
    result, count = signless(node.result.type), len(node["window"])
    steps = enumerate(zip(node["stride"], node["dilation"], strict=True), start=1)
    space = [f"d{n} * {by} + d{n + count} * {gap}" for n, (by, gap) in steps]
    source = ["d0", *space, f"d{result.rank - 1}"]
    return linalg.generic([(x, source)], linalg.empty(e, result), lambda element, _: element)


@emits(prims.while_, table=IREE_RULES)
def _while(e: IreeEmitter, node: Node, *state: Handle) -> list[Handle]:
    """Puts the state behind IREE's own barriers, which it never merges or removes.

    Two loops that start from one barrier fail to compile. And once MLIR has dropped a result that
    nothing reads, IREE's analysis of lifetimes pairs the others wrongly, or crashes.
    """

    def apart(x: Handle, type_: TensorType) -> Handle:
        hidden = e.op("util.optimization_barrier", signless(type_), e.to_signless(x, type_))
        return e.with_sizes(e.from_signless(hidden, type_), type_)

    results = rules.while_(e, node, *map(apart, state, node.result_types))
    return list(map(apart, results, node.result_types))


@emits(prims.reduce, prims.sort, table=IREE_RULES)
def _with_every_result(e: IreeEmitter, node: Node, *operands: Handle) -> list[Handle] | None:
    """If the op runs at load and a result is not read, IREE mixes up the others."""
    if len(node.results) == 1:
        return None
    results = RULES[node.op](e, node, *operands)
    kept = e.op_with_regions("optimization_barrier", node.result_types, results, ())
    return list(map(e.with_sizes, kept, node.result_types))
