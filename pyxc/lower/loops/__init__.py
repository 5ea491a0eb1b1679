"""Writes a `kernel` as explicit loops over vectors, in MLIR's text. IREE's own are much slower."""

from typing import NamedTuple

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Node
from pyxc.lower.loops.code import Code
from pyxc.lower.loops.memory import bind
from pyxc.lower.loops.rows import Rows
from pyxc.lower.loops.tasks import as_task, row_tasks, workgroups_for
from pyxc.lower.loops.tiles import product_tasks


class Loops(NamedTuple):
    """A function's text, less its name. It takes the operands, the symbols, then the results."""

    title: str
    text: str
    symbols: list[str]
    workgroups: Dim


def loops_of(kernel: Node) -> Loops:
    body, code = kernel["body"], Code()
    inputs = [bind(code, f"%in{at}", each.type) for at, each in enumerate(body.inputs)]
    outputs = [bind(code, f"%out{at}", each.type) for at, each in enumerate(body.outputs)]
    rows = Rows(code, kernel, inputs, outputs)
    product = next((node for node in body.nodes if node.op is prims.panel_matmul), None)
    with as_task(code) as task:
        tasks = product_tasks(rows, product, task) if product else row_tasks(rows, task)
    if product:
        title, sizes = "matmul", [rows.count, product.operands[0].shape[-1], rows.length]
    else:
        title, sizes = "reduce" if rows.reduces else "map", [rows.count, rows.length]
    arguments = [f"%in{at}: !stream.binding" for at in range(len(inputs))]
    arguments += [f"{value}: index" for value in code.symbols.values()]
    arguments += [f"%out{at}: !stream.binding" for at in range(len(outputs))]
    shape = "x".join(str(size) if isinstance(size, int) else "N" for size in sizes)
    text = f"({', '.join(arguments)}) attributes {{{_AS_WRITTEN}}} {{\n{code.text()}\nreturn\n}}"
    return Loops(f"{title}_{shape}", text, list(code.symbols), workgroups_for(tasks))


# The pipeline that tiles and vectorizes nothing.
_AS_WRITTEN = (
    "translation_info = #iree_codegen.translation_info<pipeline = #iree_cpu.pipeline<Default>>"
)
