"""A `reduce` with several results, in a form that does not race on CUDA."""

from pyxc.ir import ops
from pyxc.ir.graph import Node
from pyxc.lower.stablehlo import linalg
from pyxc.lower.stablehlo.iree_form import IreeEmitter
from pyxc.lower.stablehlo.mlir import Handle, attribute, integer, ir


def without_fills(e: IreeEmitter, node: Node, *operands: Handle) -> list[Handle]:
    """Starts from the identities at its first iteration, so it needs at least one.

    IREE would have one set of threads fill the results and another reduce into them, with no
    barrier between.
    """
    count, rank, axes = len(node.results), node.operands[0].rank, node["axes"]
    tensors, identities = operands[:count], operands[count:]
    kept = ops.other_axes(rank, axes)
    # The reduced axes are the inner loops.
    order, loops = [*kept, *sorted(axes)], linalg.loops(rank)
    of_tensors = [loops[order.index(axis)] for axis in range(rank)]
    indices = [of_tensors] * count + [[]] * count + [loops[: len(kept)]] * count
    maps = (f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in indices)
    kinds = ["parallel"] * len(kept) + ["reduction"] * len(axes)
    results = [linalg.empty(e, each) for each in node.result_types]
    nest = ir.Operation.create(
        "linalg.generic",
        results=[each.type for each in results],
        operands=[*tensors, *identities, *results],
        attributes={
            "indexing_maps": ir.ArrayAttr.get(list(map(attribute, maps))),
            "iterator_types": ir.ArrayAttr.get(
                [attribute(f"#linalg.iterator_type<{kind}>") for kind in kinds]
            ),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([2 * count, count]),
        },
        regions=1,
    )
    elements = list(map(linalg.scalar_type, node.result_types))
    block = nest.regions[0].blocks.append(*elements * 3)
    with ir.InsertionPoint(block):
        arguments = list(block.arguments)
        news, starts, totals = (arguments[at : at + count] for at in (0, count, 2 * count))
        is_first = _is_first_turn(e, range(len(kept), rank))
        olds = [
            e.op("arith.select", start.type, is_first, start, total)
            for start, total in zip(starts, totals, strict=True)
        ]
        # IREE turns StableHLO on 0-d tensors back into scalar ops here.
        body = node["body"]
        boxed = [
            e.op("tensor.from_elements", type_, x)
            for type_, x in zip(body.input_types, [*olds, *news], strict=True)
        ]
        outputs = zip(elements, e.nodes(body, boxed), strict=True)
        ir.Operation.create(
            "linalg.yield", operands=[e.op("tensor.extract", *each) for each in outputs]
        )
    return list(nest.results)


def _is_first_turn(e: IreeEmitter, loops: range) -> Handle:
    total = zero = e.fixed_size(0)
    for loop in loops:
        total = e.add_sizes(total, e.op("linalg.index", ir.IndexType.get(), dim=integer(loop)))
    # The predicate 0 is `eq`.
    return e.op("arith.cmpi", ir.IntegerType.get_signless(1), total, zero, predicate=integer(0))
