"""Inlines the custom ops whose kernels are Python functions of PyTorch's own ops."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from pyxc.capture.core import torch_internals
from pyxc.capture.fx.exporting.sources import line_of
from pyxc.errors import ExportError
from pyxc.lower.aten import lowering_for


def decomposed(program: ExportedProgram, table: Any) -> Any:
    """`run_decompositions`, whose trace also goes into the kernel of each such op."""
    if not _custom_calls(program):
        return program.run_decompositions(table)
    program = torch_internals.editable_copy(program)
    for node in _custom_calls(program):
        node.target = _traceable(node.target, line_of(node))
        node.graph.owning_module.recompile()
    with torch_internals.keeping_new_constants(program):
        return program.run_decompositions(table)


def _custom_calls(program: ExportedProgram) -> list[Any]:
    graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, fx.GraphModule))
    nodes = (node for graph in graphs for node in graph.nodes)
    return [node for node in nodes if _kernel_to_inline(node.target)]


def _kernel_to_inline(op: Any) -> Callable[..., Any] | None:
    kernel = torch_internals.python_kernel(op)
    return None if kernel is None or lowering_for(op) else kernel


def _traceable(op: Any, line: str) -> Callable[..., Any]:
    def custom_op(*args: Any, **kwargs: Any) -> Any:
        try:
            with _Inlining():
                return op(*args, **kwargs)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise ExportError(
                f"the kernel of {op} at {line} cannot be traced: {cause}\n"
                "Write it in PyTorch's own ops, with no branch on a tensor's values"
            ) from error

    return custom_op


class _Inlining(TorchFunctionMode):
    """A kernel may call further custom ops."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        op = torch_internals.overload(function, args, kwargs)
        if kernel := _kernel_to_inline(op):
            with self:
                return kernel(*args, **kwargs)
        return function(*args, **kwargs)
