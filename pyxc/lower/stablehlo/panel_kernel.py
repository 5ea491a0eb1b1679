"""The loops of `panel_matmul`, with the tile sizes that IREE is to use for them."""

from pyxc.ir import prims
from pyxc.ir.graph import Node
from pyxc.ir.types import TensorType, static
from pyxc.lower.stablehlo import linalg, mlir
from pyxc.lower.stablehlo.emitter import emits
from pyxc.lower.stablehlo.iree_form import IREE_RULES, IreeEmitter
from pyxc.lower.stablehlo.mlir import Handle, attribute, ir

# Six rows of two vectors, with their operands, fill AVX2's sixteen registers.
_ROWS_IN_REGISTERS = 6
# A panel stays in the cache while this many rows are multiplied by it.
_ROWS_IN_TASK = 192
# Processors fetch cache lines in pairs, so two cores must not write neighbouring ones.
_PANELS_IN_TASK = 2
_UNROLLED_STEPS = 4


@emits(prims.panel_matmul, table=IREE_RULES)
def panel_matmul(e: IreeEmitter, node: Node, x: Handle, panels: Handle) -> Handle | None:
    """A dispatch of its own, since IREE would otherwise reorder the loops or undo the packing."""
    result = node.result.type
    if not all(each.type.is_static for each in node.operands):
        return None
    *batch, p, m, w, k = linalg.loops(result.rank + 1)
    of_x = [k, m] if node.attributes.get("transpose_x") else [m, k]
    dispatch = ir.Operation.create(
        "flow.dispatch.region",
        results=[mlir.tensor_type(result)],
        attributes={"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 0])},
        regions=2,
    )
    with ir.InsertionPoint(dispatch.regions[0].blocks.append()):
        product = linalg.generic(
            [(x, batch + of_x), (panels, [*batch, p, k, w])],
            linalg.zeros(e, result),
            linalg.multiply_add(e, result),
            reductions=1,
            result_indices=[*batch, m, p, w],
            compilation_info=_tiling(result),
        )
        ir.Operation.create("flow.return", operands=[product])
    return dispatch.result


def _tiling(result: TensorType) -> Handle:
    *batch, rows, _, width = map(static, result.shape)
    outer = [1] * (len(batch) + 1)
    cached = [*outer, min(rows, _ROWS_IN_TASK), 0, 0]
    task = [*outer[1:], _PANELS_IN_TASK, *cached[-3:]]
    registers = [*outer, min(rows, _ROWS_IN_REGISTERS), width, 0]
    steps = [0] * result.rank + [_UNROLLED_STEPS]
    return attribute(
        "#iree_codegen.compilation_info<lowering_config = #iree_cpu.lowering_config<"
        f"distribution = {task}, cache_parallel = {cached}, "
        f"vector_common_parallel = {registers}, vector_reduction = {steps}>, "
        "translation_info = #iree_codegen.translation_info<"
        "pipeline = #iree_cpu.pipeline<DoubleTilingExpert>, {enable_loop_peeling}>>"
    )
