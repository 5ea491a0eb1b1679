"""The ways into pyxc. Each takes a program to its results, on the CPU."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import pyxc
from pyxc.capture.fx.exporting.tensors import array_of, tensor_of
from tools.fuzz.programs import Program, Results, call


def _moved(tensors: Results, device: torch.device | str) -> Results:
    return {name: each.to(device) for name, each in tensors.items()}


def on_device(program: Program) -> Results:
    function, inputs = program.load()
    return _moved(call(function, _moved(inputs, pyxc.device()), program.leaves), "cpu")


def _compiled(program: Program, backend: str, device: torch.device | str) -> Results:
    function, inputs = program.load()
    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=False)
    return _moved(call(compiled, _moved(inputs, device), program.leaves), "cpu")


def through_compile(program: Program) -> Results:
    # Only the device's tensors reach a GPU. For the CPU, its own take a path apart from the device.
    return _compiled(program, "pyxc", "cpu" if pyxc.config.target == "cpu" else pyxc.device())


def through_export(program: Program) -> Results:
    """A module has no backward pass, so there are no gradients."""
    function, examples = program.load()
    target = pyxc.config.target
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "module"
        # Its own check knows nothing of conditioning.
        pyxc.export(function, tuple(examples.values()), path, targets=[target], check=False)
        arrays = {name: array_of(each) for name, each in program.load()[1].items()}
        outputs = pyxc.load(path)(*arrays.values())
    return {name: tensor_of(each) for name, each in (arrays | outputs).items()}


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., Results]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Results:
        return self.function(*inputs)


def _through_torch_export(program: Program) -> Results:
    function, examples = program.load()
    exported = torch.export.export(_Module(function), tuple(examples.values()))
    return call(exported.run_decompositions({}).module(), program.load()[1], ())


DOORS = {"device": on_device, "compile": through_compile, "export": through_export}
# The same tracing with PyTorch's own kernels. What goes wrong here as well is PyTorch's fault.
CONTROLS: dict[str, Callable[[Program], Results]] = {
    "compile": lambda program: _compiled(program, "aot_eager", "cpu"),
    "export": _through_torch_export,
}
