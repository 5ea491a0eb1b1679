"""Which of a graph's inputs on the CPU the `freeze` option binds as parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from pyxc.capture.core import subclasses, torch_internals, tracing_internals
from pyxc.capture.ops.quantized import SCALE_POSITIONS
from pyxc.lower.aten.registry import aten


class Freezer:
    """It sees the inputs as Dynamo gives them, before AOTAutograd unwraps their subclasses."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        held = {at: each for at, each in enumerate(inputs) if _is_held(each)}
        self._wrappers = [at for at, each in held.items() if subclasses.is_wrapper(each)]
        self._parts = {id(x) for each in held.values() for x in subclasses.quantized_parts(each)}
        # For an inner tensor, the version that its wrapper had at the last call.
        self._versions: Any = WeakIdKeyDictionary()

    def frozen_inputs(self, graph: fx.Graph, arguments: Sequence[Any]) -> set[fx.Node]:
        def is_weight(node: fx.Node, x: Any) -> bool:
            is_part = id(x) in self._parts or (_is_held(x) and scales_a_weight(node))
            return (is_part and not _is_written(node)) or isinstance(x, torch.nn.Parameter)

        pairs = zip(graph.find_nodes(op="placeholder"), arguments, strict=True)
        return {node for node, each in pairs if is_weight(node, each) and not each.is_inference()}

    def watching(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """PyTorch counts a write to a wrapper only on the wrapper, so this passes the count on."""

        def call(*inputs: Any) -> Any:
            for at in self._wrappers:
                version = torch_internals.version_of(inputs[at])
                for part in subclasses.quantized_parts(inputs[at]):
                    if self._versions.get(part, version) != version:
                        torch.autograd.graph.increment_version(part)
                    self._versions[part] = version
            return compiled(*inputs)

        return call if self._wrappers else compiled


def _is_held(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or tracing_internals.is_held_by_module(value)


def _is_written(node: fx.Node) -> bool:
    return any(user.target is aten.copy_.default and user.args[0] is node for user in node.users)


def scales_a_weight(node: fx.Node) -> bool:
    return any(node in user.args[SCALE_POSITIONS.get(user.target, slice(0))] for user in node.users)
