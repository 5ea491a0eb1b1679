"""Building loop nests in MLIR's `linalg` dialect, which is what IREE lowers StableHLO to."""

from collections.abc import Callable, Sequence

from pyxc.ir.types import TensorType
from pyxc.lower.stablehlo import mlir
from pyxc.lower.stablehlo.iree_form import IreeEmitter
from pyxc.lower.stablehlo.mlir import Handle, attribute, ir


def scalar_type(type_: TensorType) -> Handle:
    return ir.Type.parse(mlir.element_name(type_.dtype))


def loops(count: int) -> list[str]:
    """The names of the outermost loop counters."""
    return [f"d{depth}" for depth in range(count)]


def empty(e: IreeEmitter, type_: TensorType) -> Handle:
    return e.op("tensor.empty", type_, *e.symbolic_sizes(type_.shape))


def filled(e: IreeEmitter, type_: TensorType, fill: Handle) -> Handle:
    """A tensor whose every element is that of the 0-d tensor `fill`."""
    return generic([(fill, [])], empty(e, type_), lambda element, _: element)


def zeros(e: IreeEmitter, type_: TensorType) -> Handle:
    element = scalar_type(type_)
    zero = attribute(f"{'0.0' if type_.dtype.is_float else 0} : {element}")
    # Any other start of a sum, IREE adds afterwards, in a loop nest of its own.
    return splat(e, type_, e.op("arith.constant", element, value=zero))


def splat(e: IreeEmitter, type_: TensorType, constant: Handle) -> Handle:
    """A tensor whose every element is that scalar. IREE makes it with no kernel."""
    element = scalar_type(type_)
    fill = ir.Operation.create(
        "linalg.fill",
        results=[mlir.tensor_type(type_)],
        operands=[constant, empty(e, type_)],
        attributes={"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1])},
        regions=1,
    )
    block = fill.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(block):
        ir.Operation.create("linalg.yield", operands=[block.arguments[0]])
    return fill.result


def multiply_add(e: IreeEmitter, result: TensorType) -> Callable[..., Handle]:
    """The body of a matmul's loops."""
    kind = "f" if result.dtype.is_float else "i"

    def body(a: Handle, b: Handle, total: Handle) -> Handle:
        return e.op(f"arith.add{kind}", total.type, total, e.op(f"arith.mul{kind}", a.type, a, b))

    return body


def generic(
    inputs: Sequence[tuple[Handle, list[str]]],
    initial: Handle,
    body: Callable[..., Handle],
    reductions: int = 0,
    result_indices: list[str] | None = None,
    **attributes: Handle,
) -> Handle:
    """Loops over the axes of `initial`, then over `reductions` more.

    Each input comes with its indices, as expressions of the loop counters. `body` maps an element
    of each input, and the result's element so far, to the result's next element.
    """
    rank = initial.type.rank
    tensors = [*(tensor for tensor, _ in inputs), initial]
    indices = [*(each for _, each in inputs), result_indices or loops(rank)]
    counters = ", ".join(loops(rank + reductions))
    maps = [attribute(f"affine_map<({counters}) -> ({', '.join(each)})>") for each in indices]
    kinds = ["parallel"] * rank + ["reduction"] * reductions
    nest = ir.Operation.create(
        "linalg.generic",
        results=[initial.type],
        operands=tensors,
        attributes={
            "indexing_maps": ir.ArrayAttr.get(maps),
            "iterator_types": ir.ArrayAttr.get(
                [attribute(f"#linalg.iterator_type<{kind}>") for kind in kinds]
            ),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(inputs), 1]),
            **attributes,
        },
        regions=1,
    )
    block = nest.regions[0].blocks.append(*(tensor.type.element_type for tensor in tensors))
    with ir.InsertionPoint(block):
        ir.Operation.create("linalg.yield", operands=[body(*block.arguments)])
    return nest.result
