"""The `torch.compile` backend. AOTAutograd hands it the forward and backward graphs apart."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyxc.capture.core import tracing_internals
from pyxc.capture.fx import foreach
from pyxc.capture.fx.dynamo.compiled_graph import CompiledGraph
from pyxc.capture.fx.dynamo.flex_attention import inline_flex_attention
from pyxc.capture.fx.dynamo.freezing import Freezer
from pyxc.capture.ops import determinants
from pyxc.compiler import emission
from pyxc.lower import extensions
from pyxc.lower.aten import lowering_for
from pyxc.lower.aten.schemas import Overload
from pyxc.settings import config, values_of

extensions.on_change.append(torch.compiler.reset)


def compile_module(
    module: torch.fx.GraphModule, example_inputs: Sequence[Any], freeze: bool
) -> Callable[..., Any]:
    values_of(config)  # A bad variable should raise here, not in the middle of a step.
    if config.execution == "compiled":
        emission.prepare()
    inline_flex_attention(module)
    freezer = Freezer(example_inputs) if freeze else None
    backend = tracing_internals.aot_backend(
        training=lambda graph, _: CompiledGraph(graph, freezer=None),
        inference=lambda graph, _: CompiledGraph(graph, freezer),
        decompositions=decompositions(),
    )
    with (
        tracing_internals.inlining(extensions.decompositions),
        tracing_internals.keeping_linear_algebra_checks(),
    ):
        compiled: Callable[..., Any] = backend(module, example_inputs)
    return freezer.watching(compiled) if freezer else compiled


@functools.cache
def decompositions() -> dict[Overload, Callable[..., Any]]:
    table = tracing_internals.core_decompositions() | foreach.decompositions()
    unserved = {op: each for op, each in table.items() if not lowering_for(op)}
    unserved |= tracing_internals.out_dtype_decomposition()
    return unserved | {op: determinants.decomposition(op) for op in determinants.OPS}
