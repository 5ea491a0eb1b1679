"""A `kernel` becomes an executable of IREE's, and a dispatch of it."""

from pyxc.ir import prims
from pyxc.ir.dims import symbol
from pyxc.ir.graph import Node
from pyxc.lower.loops import loops_of
from pyxc.lower.stablehlo import mlir
from pyxc.lower.stablehlo.emitter import emits
from pyxc.lower.stablehlo.iree_form import IREE_RULES, IreeEmitter
from pyxc.lower.stablehlo.mlir import Handle, attribute, ir

_EXECUTABLE = """
stream.executable private @{name} {{
  stream.executable.export public @{name} workgroups(%tasks: index) -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %tasks, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @{name}{function}
  }}
}}
"""


@emits(prims.kernel, table=IREE_RULES)
def kernel(e: IreeEmitter, node: Node, *operands: Handle) -> list[Handle]:
    loops = loops_of(node)
    if loops.text not in e.executables:
        name = e.executables[loops.text] = f"{loops.title}_{len(e.executables)}"
        e.declare(ir.Operation.parse(_EXECUTABLE.format(name=name, function=loops.text)))
    name = e.executables[loops.text]
    groups = [
        [e.size(loops.workgroups)],
        [*operands, *(e.size(symbol(each)) for each in loops.symbols)],
        e.symbolic_sizes([size for each in node.operands for size in each.shape]),
        e.symbolic_sizes([size for each in node.results for size in each.shape]),
    ]
    dispatch = ir.Operation.create(
        "flow.dispatch",
        results=[mlir.tensor_type(each) for each in node.result_types],
        operands=[operand for group in groups for operand in group],
        attributes={
            "entry_points": attribute(f"[@{name}::@{name}]"),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(group) for group in groups]),
        },
    )
    return list(dispatch.results)
