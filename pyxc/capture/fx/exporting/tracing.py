"""Gets a `torch.export` program for whatever is to be exported."""

import itertools
from collections.abc import Callable, Mapping
from traceback import FrameSummary
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves, tree_map_only

from pyxc.capture.core import callers, tracing_internals
from pyxc.capture.fx import foreach
from pyxc.capture.fx.exporting import (
    custom_ops,
    generality,
    outlining,
    refusals,
    ties,
    training,
    windows,
    wrapping,
)
from pyxc.capture.fx.exporting.unwrapping import unwrapped
from pyxc.capture.fx.exporting.wrapping import Known, Wrapper
from pyxc.capture.fx.importer import lowering_of
from pyxc.capture.fx.user_lines import is_the_users
from pyxc.errors import ExportError
from pyxc.ir.collector import collector_paused
from pyxc.lower.aten import lowering_for


class Traced(NamedTuple):
    """`original` is the program as PyTorch traced it, and `pure` has only calls that lower."""

    original: ExportedProgram
    pure: ExportedProgram
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Traces the model again with the fixed sizes of other arguments.
    retrace: Callable[[tuple[Any, ...], dict[str, Any]], ExportedProgram]


def trace_all(entries: Mapping[str, tuple[Any, ...]]) -> dict[str, Traced]:
    """Traces each entry point from its model, args, kwargs and dynamic shapes.

    A tensor that any entry point writes is state in all of them.
    """
    known, traces, sizes = Known(), dict[str, Traced](), dict[str, int]()
    with (
        generality.with_fewer_guards(),
        tracing_internals.keeping_linear_algebra_checks(),
        tracing_internals.size_arithmetic_cached(),
        tracing_internals.compiling_forwards_lazily(),
    ):
        while stale := [name for name in entries if sizes.get(name) != known.size]:
            name = stale[0]
            traces[name], sizes[name] = _trace(known, *entries[name]), known.size
    return traces


def _trace(
    known: Known,
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
) -> Traced:
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise ExportError("an ExportedProgram has its dynamic shapes already")
        if not args and not kwargs:
            args, kwargs = model.example_inputs or ((), {})
    if not isinstance(args, tuple | list):
        raise ExportError(f"args must be a tuple of example inputs, not {type(args).__name__}")
    args, kwargs = tuple(args), dict(kwargs or {})
    wrapper = None if isinstance(model, ExportedProgram) else Wrapper(model)
    if hasattr(dynamic_shapes, "dynamic_shapes"):
        # A `ShapesCollection` knows the tensors by their identity.
        dynamic_shapes = dynamic_shapes.dynamic_shapes(wrapper, args, kwargs)
    # Copy the examples, since a trace would bake in any aliasing with each other or a weight.
    args, kwargs = tree_map_only(torch.Tensor, _plain_copy, (args, kwargs))
    if wrapper is None:
        plain = unwrapped(model)
        return Traced(plain, _decomposed(model, plain), args, kwargs, lambda *_: plain)
    program = _export(wrapper, known, args, kwargs, dynamic_shapes)
    if wrapper.found.ignored:
        callers.warn(
            f"the model changes {wrapper.found.ignored[0]}, which the module will keep as it was "
            "at the export. If it is set up only once, call the model before the export"
        )
    written = wrapper.found.written

    def retrace(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
        # Nothing reports the lines of this trace, and they are slow to find.
        with (
            tracing_internals.without_tracing_frames(),
            tracing_internals.compiling_forwards_lazily(),
        ):
            program = _export(wrapper, Known(dict(known.plain_state), known.training), args, kwargs)
        if further := [path for key, path in wrapper.found.written.items() if key not in written]:
            raise ExportError(f"it changes {further[0]}, which it does not for the example")
        return unwrapped(program)

    plain = unwrapped(program)
    return Traced(plain, _decomposed(program, plain), args, kwargs, retrace)


def _frames_of_the_model(frames: list[FrameSummary]) -> list[FrameSummary]:
    inside = itertools.dropwhile(lambda frame: frame.filename != wrapping.__file__, frames)
    return [frame for frame in inside if is_the_users(frame.filename)]


def _plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    layout = torch.contiguous_format if tensor.layout is torch.strided else None
    return tensor.detach().clone(memory_format=layout)


@collector_paused()
def _export(
    wrapper: Wrapper, known: Known, args: Any, kwargs: Any, shapes: Any = None
) -> ExportedProgram:
    """It traces again if the model turns out to use further modules, state or autograd."""
    may_adopt = True
    while True:
        outcome: ExportedProgram | Exception
        size = known.size
        with wrapper.tracing(known) as found, tracing_internals.failing_quietly():
            try:
                with torch.no_grad(), tracing_internals.tracing_frames(_frames_of_the_model):
                    outcome = torch.export.export(wrapper, args, kwargs, dynamic_shapes=shapes)
            except Exception as error:
                outcome = error
        knows_more = known.size > size or found.step.needs_autograd
        if not (knows_more or (may_adopt and found.outside_modules)):
            if isinstance(outcome, Exception):
                refusals.explain(outcome)
                raise outcome
            return outcome
        for module in found.outside_modules:
            wrapper.adopt(type(module).__name__.lower(), module)
        may_adopt = knows_more


@collector_paused()
def _decomposed(program: ExportedProgram, plain: ExportedProgram) -> ExportedProgram:
    """`plain` is the same program, unwrapped."""
    examples = tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    if any(torch.is_tensor(each) and not each.is_cpu for each in examples):
        # How an op decomposes depends on its device.
        plain = unwrapped(move_to_device_pass(tracing_internals.editable_copy(program), "cpu"))
    program = custom_ops.inlined(ties.untied(plain))
    table = torch.export.default_decompositions()
    for op in [op for op in table if lowering_for(op)]:
        del table[op]
    table.update(foreach.decompositions() | tracing_internals.out_dtype_decomposition())
    table.update(windows.decompositions())
    for op in _unserved(program, table):
        if decomposition := tracing_internals.any_decomposition(op):
            table[op] = decomposition

    def decompose(program: ExportedProgram) -> ExportedProgram:
        with tracing_internals.keeping_new_constants(program):
            pure: ExportedProgram = program.run_decompositions(table)
        return pure

    try:
        with torch.no_grad(), tracing_internals.failing_quietly():
            pure = outlining.decomposed(program, decompose)
    except AssertionError as error:
        if "expected compiled_fn to be GraphModule" not in str(error):
            raise
        raise ExportError("the model writes to a tensor that shares memory with another") from None
    training.drop_earlier_gradients(pure.graph)
    return tracing_internals.without_effect_tokens(pure)  # type: ignore[no-any-return]


def _unserved(program: ExportedProgram, table: Any) -> set[Any]:
    graphs = (
        m.graph for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule)
    )
    calls = (
        node for graph in graphs for node in graph.nodes if str(node.target).startswith("aten.")
    )
    return {node.target for node in calls if node.target not in table and not lowering_of(node)}
