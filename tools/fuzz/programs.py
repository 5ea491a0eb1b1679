"""A program as lines of plain Python, and how to call one."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Results = dict[str, torch.Tensor]

_VARIABLE = re.compile(r"\b[xv]\d+(?:_\d+)?\b")
HEADER = """\
import torch
import torch.nn.functional as F


def seeded(seed):
    return torch.Generator().manual_seed(seed)
"""


def variables(line: str) -> list[str]:
    return _VARIABLE.findall(line)


def defined(line: str) -> str | None:
    """The variable that a line assigns. A write to a tensor has none."""
    name = line.partition(" = ")[0]
    return name if _VARIABLE.fullmatch(name) else None


@dataclass(frozen=True)
class Program:
    # Always runs on the CPU, and makes the inputs.
    setup: tuple[str, ...]
    body: tuple[str, ...]
    outputs: tuple[str, ...]
    # The inputs whose gradients are results too.
    leaves: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[str]:
        used = {*variables(" ".join(self.body)), *self.outputs}
        return [name for name in map(defined, self.setup) if name and name in used]

    def script(self) -> str:
        setup = [*self.setup, f"return dict({_keywords(self.inputs)})"]
        body = [*self.body, f"return dict({_keywords(self.outputs)})"]
        return (
            f"{HEADER}\n\ndef inputs():\n{_block(setup)}\n\n"
            f"def program({', '.join(self.inputs)}):\n{_block(body)}\n\n"
            f"GRADIENTS = {list(self.leaves)}\n"
        )

    def load(self) -> tuple[Callable[..., Results], Results]:
        """The function, and fresh inputs that share no memory."""
        names: dict[str, Any] = {"__name__": __name__}
        exec(self.script(), names)
        return names["program"], {name: each.clone() for name, each in names["inputs"]().items()}


def _keywords(names: Iterable[str]) -> str:
    return ", ".join(f"{name}={name}" for name in names)


def _block(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def parse(script: str) -> Program:
    """The inverse of `Program.script`."""
    *_, setup, body, gradients = ast.parse(script).body
    assert isinstance(setup, ast.FunctionDef)
    assert isinstance(body, ast.FunctionDef)
    assert isinstance(gradients, ast.Assign)

    def lines(function: ast.FunctionDef) -> tuple[str, ...]:
        return tuple(ast.get_source_segment(script, each) or "" for each in function.body)

    *statements, returned = lines(body)
    outputs = tuple(dict.fromkeys(variables(returned)))
    leaves = tuple(ast.literal_eval(gradients.value))
    return Program(lines(setup)[:-1], tuple(statements), outputs, leaves)


def tagged(text: str, number: int) -> str:
    """With the names that the variables of program `number` have after `merge`."""
    return _VARIABLE.sub(rf"\g<0>_{number}", text)


def merge(programs: Sequence[Program]) -> Program:
    """One program that does the work of all, so that they share the fixed cost of a compile."""

    def joined(field: str) -> tuple[str, ...]:
        return tuple(
            tagged(line, number)
            for number, program in enumerate(programs)
            for line in getattr(program, field)
        )

    return Program(*map(joined, ("setup", "body", "outputs", "leaves")))


def cotangent(output: torch.Tensor) -> torch.Tensor:
    """Uneven, so that a gradient in the wrong place shows, and exact in every dtype."""
    values = (torch.arange(output.numel()) * 7 % 11 - 4) / 4
    return values.view(output.shape).to(output.dtype).to(output.device)


def call(function: Callable[..., Results], inputs: Results, leaves: Sequence[str]) -> Results:
    """The outputs, the gradients, and the inputs as the call left them."""
    sources = [inputs[name].requires_grad_() for name in leaves]
    outputs = function(*inputs.values())
    results = inputs | outputs
    if sources:
        ends = [each for each in outputs.values() if each.requires_grad]
        gradients = [torch.zeros_like(each) for each in sources]
        if ends:
            weights = [cotangent(each) for each in ends]
            gradients = list(torch.autograd.grad(ends, sources, weights, materialize_grads=True))
        results |= {f"{name}.grad": each for name, each in zip(leaves, gradients, strict=True)}
    return {name: each.detach() for name, each in results.items()}


def run_eagerly(program: Program) -> Results:
    return call(*program.load(), program.leaves)
