"""Gets a `torch.export` program for whatever is to be exported."""

import itertools
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from traceback import FrameSummary
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves, tree_map_only

from pyxc.capture.core import callers, torch_internals
from pyxc.capture.fx.exporting import generality, wrapping
from pyxc.capture.fx.exporting.unwrapping import unwrapped
from pyxc.capture.fx.exporting.wrapping import Tensors, Wrapper
from pyxc.capture.fx.importer import lowering_of
from pyxc.errors import ExportError
from pyxc.lower.aten import lowering_for

_NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parents[3]}/",
    f"{sysconfig.get_path('stdlib')}/contextlib",
    "torch/",
    "<",
)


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
    plain_state: Tensors = {}
    traces, known = dict[str, Traced](), dict[str, int]()
    with generality.with_fewer_guards():
        while stale := [name for name in entries if known.get(name) != len(plain_state)]:
            name = stale[0]
            traces[name], known[name] = _trace(plain_state, *entries[name]), len(plain_state)
    return traces


def _trace(
    plain_state: Tensors,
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
        return Traced(plain, _decomposed(plain), args, kwargs, lambda *_: plain)
    program = _export(wrapper, plain_state, args, kwargs, dynamic_shapes)
    if wrapper.found.ignored:
        callers.warn(
            f"the model changes {wrapper.found.ignored[0]}, which the module will keep as it was "
            "at the export. If it is set up only once, call the model before the export"
        )
    written = wrapper.found.written

    def retrace(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
        program = _export(wrapper, dict(plain_state), args, kwargs)
        if further := [path for key, path in wrapper.found.written.items() if key not in written]:
            raise ExportError(f"it changes {further[0]}, which it does not for the example")
        return program

    return Traced(program, _decomposed(program), args, kwargs, retrace)


def is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def _frames_of_the_model(frames: list[FrameSummary]) -> list[FrameSummary]:
    inside = itertools.dropwhile(lambda frame: frame.filename != wrapping.__file__, frames)
    return [frame for frame in inside if is_the_users(frame.filename)]


def _plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    layout = torch.contiguous_format if tensor.layout is torch.strided else None
    return tensor.detach().clone(memory_format=layout)


def _export(
    wrapper: Wrapper, plain_state: Tensors, args: Any, kwargs: Any, shapes: Any = None
) -> ExportedProgram:
    """It traces again if the model turns out to use further modules, or to have further state."""
    may_adopt = True
    while True:
        outcome: ExportedProgram | Exception
        with wrapper.tracing(plain_state) as found:
            try:
                with torch.no_grad(), torch_internals.tracing_frames(_frames_of_the_model):
                    outcome = torch.export.export(wrapper, args, kwargs, dynamic_shapes=shapes)
            except Exception as error:
                outcome = error
        has_new_state = not found.new_state.keys() <= plain_state.keys()
        if not (has_new_state or (may_adopt and found.outside_modules)):
            if isinstance(outcome, Exception):
                raise outcome
            return unwrapped(outcome)
        plain_state |= found.new_state
        for module in found.outside_modules:
            wrapper.adopt(type(module).__name__.lower(), module)
        may_adopt = has_new_state


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    examples = tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    if any(torch.is_tensor(each) and not each.is_cpu for each in examples):
        # How an op decomposes depends on its device.
        program = move_to_device_pass(torch_internals.editable_copy(program), "cpu")
    table = torch.export.default_decompositions()
    for op in [op for op in table if lowering_for(op)]:
        del table[op]
    for op in _unserved(program, table):
        if decomposition := torch_internals.any_decomposition(op):
            table[op] = decomposition
    try:
        with torch.no_grad():
            pure = program.run_decompositions(table)
    except AssertionError as error:
        if "expected compiled_fn to be GraphModule" not in str(error):
            raise
        raise ExportError("the model writes to a tensor that shares memory with another") from None
    return torch_internals.without_effect_tokens(pure)  # type: ignore[no-any-return]


def _unserved(program: ExportedProgram, table: Any) -> set[Any]:
    graphs = (
        m.graph for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule)
    )
    calls = (
        node for graph in graphs for node in graph.nodes if str(node.target).startswith("aten.")
    )
    return {node.target for node in calls if node.target not in table and not lowering_of(node)}
