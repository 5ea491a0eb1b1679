"""Renders the loop IR as executables of IREE's, in MLIR's `scf`, `vector` and `arith` dialects."""

import hashlib
from typing import NamedTuple

from pyxc.ir.dims import Dim
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.mlir.cpu import CpuRenderer
from pyxc.lower.codegen.mlir.cuda import CudaRenderer
from pyxc.lower.codegen.mlir.renderer import Renderer
from pyxc.lower.codegen.mlir.vulkan import VulkanRenderer
from pyxc.lower.machines import Machine

_RENDERERS: dict[str, type[Renderer]] = {
    "cpu": CpuRenderer,
    "cuda": CudaRenderer,
    "vulkan": VulkanRenderer,
}
_EXECUTABLE = """\
hal.executable.source private @{name} {{
hal.executable.export public @{name} ordinal(0) layout({layout}) \
count(%device: !hal.device, %count: index) -> (index, index, index) {{ \
%one = arith.constant 1 : index {launch}
builtin.module {{
func.func @{name}() attributes {{{attributes}}} {{
{body}
return
}}
}} }}
"""


class Kernel(NamedTuple):
    """`workgroups` is the workload to dispatch it with. `words` counts those of each argument."""

    name: str
    text: str
    workgroups: Dim
    words: tuple[int, ...]


def render(
    function: Function, machine: Machine, unused_buffers: int = 0, unused_words: int = 0
) -> Kernel:
    """An executable of IREE's. Its text does not depend on the program that dispatches it.

    It binds the operands, the unused buffers, the outputs and the scratch buffers, in that order.
    Its constants are 32-bit words: those of each argument, the low one first, and the unused ones.
    """
    renderer = _RENDERERS[machine.target](function, machine, unused_buffers, unused_words)
    parts = {"layout": renderer.layout, "launch": renderer.launch(), "body": renderer.body()}
    parts["attributes"] = renderer.attributes
    name = f"{function.name}_{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"
    text = _EXECUTABLE.format(name=name, **parts)
    return Kernel(name, text, renderer.workgroups, renderer.words)
