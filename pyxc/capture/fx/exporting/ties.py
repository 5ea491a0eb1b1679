"""Lets a program write to a weight that it has under several names."""

import torch
from torch.export import ExportedProgram

from pyxc.capture.core import tracing_internals


def untied(program: ExportedProgram) -> ExportedProgram:
    """Gives each name that the graph does not read a tensor of its own, whose values go unused.

    PyTorch cannot functionalize a write to an input that is also another input.
    """
    inputs = zip(
        program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True
    )
    read = {spec.target for spec, node in inputs if node.users}
    held = program.state_dict
    used = {id(tensor) for name, tensor in held.items() if name in read}
    aliases = [name for name, tensor in held.items() if name not in read and id(tensor) in used]
    if aliases:
        program = tracing_internals.editable_copy(program)
    for name in aliases:
        blank, is_parameter = (
            torch.empty_like(held[name]),
            isinstance(held[name], torch.nn.Parameter),
        )
        program.state_dict[name] = torch.nn.Parameter(blank, False) if is_parameter else blank
    return program
