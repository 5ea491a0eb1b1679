"""A list of steps as a runtime's table, with every buffer given a place in memory."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from pyxc.bundle.size_tables import Row, SizeTable
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Value
from pyxc.lower.bufferization.assignment import assign_buffers, bytes_of, in_waves
from pyxc.lower.codegen import mlir
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.host import control
from pyxc.lower.host.commands import Copy, Dispatch, Fill
from pyxc.lower.machines import Machine

# A runtime has room for this many steps that run together.
MAX_WAVE = 8
SPACES = ("weights", "packed", "state", "workspace")


class Check(NamedTuple):
    """Ends the call, unless the number of the failed check that it reads is -1."""

    reads: Sequence[Value]
    writes: Sequence[Value] = ()


AnyStep: TypeAlias = control.Step | Check
_Command: TypeAlias = Dispatch | Fill | Copy


class Place(NamedTuple):
    space: str
    offset: Dim


class Step(NamedTuple):
    """`extent`, `sizes` and each buffer's offset are rows of the size table.

    kind    operand            extent  buffers
    kernel  Its number         Tasks   Its bindings
    fill    Four bytes         Bytes   The target
    copy                       Bytes   The source and the target
    jump    The step to go to          A flag that prevents it, if any
    check                              The number of the check that failed
    """

    kind: str
    operand: int
    extent: int
    sizes: list[int]
    # Each is the number of a space, and an offset in it.
    buffers: list[tuple[int, int]]
    ends_wave: bool = True


class Program(NamedTuple):
    sizes: list[Row]
    steps: list[Step]
    # The row that has the size of its workspace.
    workspace: int


class Kernels:
    """Numbers the distinct kernels of one machine's programs."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self._known = machine, dict[Function, int]()
        self._numbers: dict[tuple[str, str], int] = {}

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._numbers]

    @property
    def executables(self) -> list[str]:
        return [text for _, text in self._numbers]

    def number(self, function: Function) -> int:
        if function not in self._known:
            kernel = mlir.render(function, self.machine)
            key = kernel.name, kernel.text
            self._known[function] = self._numbers.setdefault(key, len(self._numbers))
        return self._known[function]


def program_of(
    steps: Sequence[AnyStep],
    places: Mapping[Value, Place],
    kernels: Kernels,
    names: Mapping[str, Dim] = {},
    reserved: Dim = 0,
) -> Program:
    """The temporaries go in the workspace, after its `reserved` bytes."""
    table, waves = SizeTable(names), _waves(steps)
    offsets, size = assign_buffers(waves, places)
    positions, count = dict[control.Label, int](), 0
    for step in itertools.chain(*waves):
        if isinstance(step, control.Label):
            positions[step] = count
        else:
            count += 1

    def located(values: Sequence[Value]) -> list[tuple[int, int]]:
        # Nothing writes an empty value, so it has no place.
        found = (places.get(x) or Place("workspace", reserved + offsets.get(x, 0)) for x in values)
        return [(SPACES.index(space), table.dim(offset)) for space, offset in found]

    def encoded(step: _Command | control.Jump | Check) -> Step:
        match step:
            case Dispatch(function, bindings):
                # A runtime with 32-bit indices refuses a call if any row is too large for them.
                for each in sorted(function.sizes, key=str) if kernels.machine.is_32_bit else ():
                    table.dim(each)
                sizes = [table.dim(op.attribute) for op in function.arguments]
                tasks = table.dim(function.tasks)
                return Step("kernel", kernels.number(function), tasks, sizes, located(bindings))
            case Fill(pattern, [target]):
                word = int.from_bytes((pattern * 4)[:4], "little")
                return Step("fill", word, table.dim(bytes_of(target)), [], located([target]))
            case Copy([source], [target]):
                return Step("copy", 0, table.dim(bytes_of(target)), [], located([source, target]))
            case control.Jump(target, flags):
                return Step("jump", positions[target], 0, [], located(flags))
        return Step("check", 0, 0, [], located(step.reads))

    listed = [
        encoded(step)._replace(ends_wave=at == len(wave))
        for wave in waves
        for at, step in enumerate(wave, 1)
        if not isinstance(step, control.Label)
    ]
    workspace = table.dim(reserved + size)
    return Program(table.rows, listed, workspace)


def _waves(steps: Sequence[AnyStep]) -> list[Sequence[AnyStep]]:
    """A step that is no command is a wave by itself."""
    waves: list[Sequence[AnyStep]] = []
    for are_commands, group in itertools.groupby(steps, lambda each: isinstance(each, _Command)):
        for wave in in_waves(group) if are_commands else ([each] for each in group):
            waves += (wave[at : at + MAX_WAVE] for at in range(0, len(wave), MAX_WAVE))
    return waves
