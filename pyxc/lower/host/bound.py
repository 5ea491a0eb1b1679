"""A program whose parameters the runtime hands to it, as it does on the device.

The runtime owns the parameters and what is computed from them at load, so that programs can share
both. It calls `pack` to compute the latter, unless that is done, and `bind` to hand them all over.
"""

import json
from collections.abc import Iterator, Mapping

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.lower.bufferization.assignment import bytes_of
from pyxc.lower.host.blocks import Block, Place
from pyxc.lower.host.commands import commands_of
from pyxc.lower.host.functions import HostModule, function_text, imported, uploaded_constants
from pyxc.lower.host.recipes import recipes_of
from pyxc.lower.machines import Machine


def emit_commands(graph: Graph, machine: Machine, repeats: int = 1) -> str:
    module = HostModule(machine, repeats)
    return module.text(_Program(module, graph).parts())


class _Program:
    def __init__(self, module: HostModule, graph: Graph) -> None:
        self._module, self._graph = module, graph
        self._numbers = {graph.inputs[at]: n for n, at in enumerate(sorted(graph.parameters))}
        self._call = next((node for node in graph.nodes if node.op is prims.call), None)
        self._packed = self._call.results if self._call else ()
        self._globals = {value: f"parameter{number}" for value, number in self._numbers.items()}
        self._globals |= {value: f"packed{at}" for at, value in enumerate(self._packed)}

    def parts(self) -> Iterator[str]:
        yield from self._module.entry_point("main", self._graph, self._globals, self._load)
        yield from self._binding() if self._numbers else ()

    def _load(self, block: Block, values: list[Value]) -> dict[Value, Place]:
        loads = (f"util.global.load @{self._globals[each]} : !hal.buffer" for each in values)
        return imported(block, dict(zip(values, map(block.add, loads), strict=True)))

    def _binding(self) -> Iterator[str]:
        """Both functions take the parameters, and then the packed values."""
        block = self._module.block(runs_once=True)
        buffers = {value: block.fresh() for value in self._globals}
        arguments = [f"{each}: !hal.buffer" for each in buffers.values()]
        recipes = self._pack(block, self._call, buffers) if self._call else []
        yield function_text("pack", arguments, block.lines)
        stores = []
        for value, name in self._globals.items():
            size = f"{{pyxc.bytes = {bytes_of(value)}}}"
            yield f"util.global private mutable @{name} {size} : !hal.buffer\n"
            stores.append(f"util.global.store {buffers[value]}, @{name} : !hal.buffer")
        yield function_text("bind", arguments, stores, facts={"pyxc.recipes": json.dumps(recipes)})

    def _pack(self, block: Block, call: Node, buffers: Mapping[Value, str]) -> list[object]:
        """Returns each packed value's recipe, as `pyxc.runtime.packing` takes it."""
        commands, placed = commands_of(call["body"], self._packed, self._module.templates)
        parameters = dict(zip(call["body"].inputs, call.operands, strict=True))
        used = {x: buffers[parameters.get(x, x)] for x in (*parameters, *self._packed)}
        places = uploaded_constants(block, commands) | imported(block, used)
        block.run(commands, places | {x: places[result] for x, result in placed.items()})
        numbers = {inner: self._numbers[outer] for inner, outer in parameters.items()}
        recipes = recipes_of(commands, numbers, self._module.kernels)
        recipes |= {result: recipes[x] for x, result in placed.items()}
        return [(recipes[x].digest, bytes_of(x), recipes[x].parameters) for x in self._packed]
