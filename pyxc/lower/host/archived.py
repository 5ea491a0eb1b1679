"""A program that finds its parameters by name in an archive, as an exported module does."""

import itertools
from collections.abc import Iterator

from pyxc.ir.graph import Value
from pyxc.lower.bufferization.assignment import aligned_bytes_of, bytes_of
from pyxc.lower.bufferization.globals import ModuleLayout
from pyxc.lower.host.blocks import Block, Place
from pyxc.lower.host.commands import commands_of, is_straight_line
from pyxc.lower.host.functions import HostModule, initializer, uploaded_constants
from pyxc.lower.machines import Machine

# No function's name has a dot.
_PACKED = "_packed.all"


def can_plan(layout: ModuleLayout) -> bool:
    """IREE refuses to load or to bind an empty global."""
    graphs = [layout.at_load, *layout.functions.values()]
    return all(map(is_straight_line, graphs)) and not any(x.type.is_empty for x in layout.names)


def emit_archived(layout: ModuleLayout, machine: Machine) -> str:
    module = HostModule(machine)
    return module.text(_Program(module, layout).parts())


class _Program:
    """What is computed at load lies in one buffer, at `_offsets`."""

    def __init__(self, module: HostModule, layout: ModuleLayout) -> None:
        self._module, self._layout = module, layout
        packed = layout.at_load.outputs
        *offsets, self._packed_bytes = itertools.accumulate(
            map(aligned_bytes_of, packed), initial=0
        )
        self._offsets = dict(zip(map(layout.names.get, packed), offsets, strict=True))

    def parts(self) -> Iterator[str]:
        names = self._layout.names
        if names:
            yield from self._at_load()
        for name, graph in self._layout.functions.items():
            held = dict.fromkeys(each for each in graph.inputs if each in names)
            yield from self._module.entry_point(name, graph, held, self._load)

    def _at_load(self) -> Iterator[str]:
        block, (parameters, graph, _, names) = self._module.block(runs_once=True), self._layout
        loaded = block.load_parameters({key: bytes_of(x) for key, x in parameters.items()})
        places = dict(zip(parameters.values(), map(Place, loaded), strict=True))
        stored = {names[value]: each.resource.name for value, each in places.items()}
        if graph.outputs:
            pool = block.allocate(self._packed_bytes, "constant")
            results = {Value(x.type): Place(pool, self._offsets[names[x]]) for x in graph.outputs}
            commands, placed = commands_of(graph, list(results), self._module.templates)
            places |= results | {x: results[result] for x, result in placed.items()}
            block.run(commands, places | uploaded_constants(block, commands))
            stored[_PACKED] = pool.name
        return initializer(block, stored)

    def _load(self, block: Block, values: list[Value]) -> dict[Value, Place]:
        def place(value: Value) -> Place:
            if (name := self._layout.names[value]) in self._offsets:
                return Place(block.load_global(_PACKED, self._packed_bytes), self._offsets[name])
            return Place(block.load_global(name, bytes_of(value)))

        return {each: place(each) for each in values}
