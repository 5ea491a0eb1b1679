"""Records `linear` with a quantized weight as one call, by tracing the weight's class once.

Such a class serves `linear` with up to thirty ops, and Python between them. As in `torch.compile`,
what it does is taken to depend only on its operands and on what `__tensor_flatten__` gives.
"""

import copy
import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

from pyxc.capture.core import layouts, subclasses, torch_internals, tracing_internals
from pyxc.capture.core.precision import allows_tf32
from pyxc.capture.core.state import lock
from pyxc.capture.core.storage import NAME, is_on_device
from pyxc.capture.fx.dynamo import decompositions
from pyxc.capture.fx.dynamo.compiled_graph import CompiledGraph
from pyxc.support import interrupts

_MAX_TRACES = 16
_MAX_SHAPES = 256


class _Trace(NamedTuple):
    context: Any
    # Whether it holds for an input of this shape.
    admits: Callable[[torch.Size], bool]
    # None if the class cannot be traced.
    graph: CompiledGraph | None


_traces: dict[Any, list[_Trace]] = {}


def intercept(kind: Any) -> None:
    """No kernel of the device sees the call, since the class takes it first."""
    original = getattr(kind.__torch_function__, "__func__", None)
    if original is None or original.__module__ == __name__:
        return

    def serve(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and not kwargs and not torch.compiler.is_compiling():
            with torch_internals.without_subclass_functions():
                result = _recorded(cls, *args)
            if result is not None:
                return result
        return original(cls, function, types, args, kwargs)

    kind.__torch_function__ = classmethod(serve)


def _recorded(kind: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    """None leaves the call to the class, which also raises the right error for a bad one."""
    if type(weight) is not kind or (weight.requires_grad and torch.is_grad_enabled()):
        return None
    names, context = weight.__tensor_flatten__()
    weights = [getattr(weight, name) for name in names] + ([] if bias is None else [bias])
    is_usual = (
        torch_internals.goes_straight_to_device([x, *weights])
        and all(map(is_on_device, [x, *weights]))
        and x.dtype is weight.dtype
        and (bias is None or bias.dtype is x.dtype)
        and x.dim()
        and x.numel()
        and not torch.is_autocast_enabled(NAME)
    )
    if not is_usual:
        return None
    key = kind, weight.shape, x.dtype, x.dim(), x.shape[-1], allows_tf32(), *names
    known = _traces.setdefault((key, *map(layouts.layout_of, weights)), [])
    trace = next((each for each in known if each.admits(x.shape) and each.context == context), None)
    if trace is None:
        # A context such as an observer has state of its own, which a trace would not update.
        if len(known) >= _MAX_TRACES or not _is_plain_data(context):
            return None
        known.append(trace := _Trace(copy.deepcopy(context), *_traced(x, weight, weights)))
    return trace.graph and trace.graph([x.contiguous(), *weights])


def _traced(
    x: torch.Tensor, weight: torch.Tensor, weights: Sequence[torch.Tensor]
) -> tuple[Callable[[torch.Size], bool], CompiledGraph | None]:
    rebuild = subclasses.rebuilder(weight)

    def linear(x: torch.Tensor, *weights: torch.Tensor) -> Any:
        rest = iter(weights)
        with torch_internals.with_subclass_functions():
            # A result that is a view would be made by a further op at each call.
            return F.linear(x, rebuild(rest), next(rest, None)).clone()

    try:
        with (
            lock,
            torch.inference_mode(False),
            torch.no_grad(),
            tracing_internals.failing_quietly(),
        ):
            module, admits = tracing_internals.traced_for_any_batch(
                linear, x, weights, decompositions()
            )
    except Exception as error:
        interrupts.pass_on(error)
        return lambda _: True, None
    return functools.lru_cache(_MAX_SHAPES)(admits), CompiledGraph(module, freezer=None)


def _is_plain_data(value: Any) -> bool:
    if dataclasses.is_dataclass(value):
        value = [getattr(value, each.name) for each in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain_data, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str | enum.Enum | torch.dtype)
