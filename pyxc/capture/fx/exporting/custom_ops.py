"""Inlines the custom ops whose kernels or decompositions are functions of PyTorch's own ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pyxc.capture.core import torch_internals, tracing_internals
from pyxc.capture.fx.exporting.sources import line_of
from pyxc.errors import ExportError
from pyxc.lower import extensions
from pyxc.lower.aten import lowering_for, schemas


def inlined(program: ExportedProgram) -> Any:
    """Traces the program again, with each such op's kernel in the op's place."""
    if not _custom_calls(program):
        return program
    program = tracing_internals.editable_copy(program)
    for node in _custom_calls(program):
        node.target = _traceable(node.target, line_of(node))
        node.graph.owning_module.recompile()
    with torch.no_grad(), tracing_internals.keeping_new_constants(program):
        return tracing_internals.without_effect_tokens(program.run_decompositions({}))


def _custom_calls(program: ExportedProgram) -> list[Any]:
    graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, fx.GraphModule))
    nodes = (node for graph in graphs for node in graph.nodes)
    return [node for node in nodes if _kernel_to_inline(node.target)]


def _kernel_to_inline(op: Any) -> Callable[..., Any] | None:
    kernel = extensions.decompositions.get(op) or torch_internals.python_kernel(op)
    return None if kernel is None or lowering_for(op) else kernel


def _traceable(op: Any, line: str) -> Callable[..., Any]:
    def custom_op(*args: Any, **kwargs: Any) -> Any:
        try:
            with _Inlining(), _RefusingHiddenWrites():  # type: ignore[no-untyped-call]
                return op(*args, **kwargs)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise ExportError(
                f"the kernel of {op} at {line} cannot be traced: {cause}\n"
                "Write it in PyTorch's own ops, with no branch on a tensor's values, "
                "and with writes only to its own tensors and its `mutates_args`"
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


class _RefusingHiddenWrites(torch_internals.DispatchMode):
    """Every traced tensor is a subclass. A plain one is the user's own, and would really change."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = zip(schemas.arguments(op), schemas.in_order(op, args, kwargs or {}), strict=True)
        written = tree_leaves([value for argument, value in given if argument.is_written])
        if any(type(each) in (torch.Tensor, torch.nn.Parameter) for each in written):
            raise ExportError("it writes to a tensor that is not its argument")
        return op(*args, **(kwargs or {}))
