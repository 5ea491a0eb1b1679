"""The module around a program's commands, with the calling convention of `pyxc.runtime`.

The runtime owns what is computed from the parameters at load, so that programs can share it. It
calls `pack` to fill those buffers, unless they are filled already, and `bind` to hand them over.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence

from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.lower.bufferization import donations_of
from pyxc.lower.bufferization.assignment import ALIGNMENT, bytes_of
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.mlir import Kernel
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.host.blocks import GLOBAL_TYPE, Block, Place, Resource
from pyxc.lower.host.commands import Command, commands_of
from pyxc.lower.host.recipes import recipes_of
from pyxc.lower.machines import Machine

# The attributes tell the runtime how much of IREE's pipeline is left to run.
_HEADER = "module attributes {pyxc.kernels, pyxc.planned} {\n"


def emit_commands(graph: Graph, machine: Machine) -> str:
    return _Module(graph, machine).text()


class _Module:
    def __init__(self, graph: Graph, machine: Machine) -> None:
        self._graph, self._templates = graph, Templates(machine)
        self._kernels: dict[Function, Kernel] = {}
        self._numbers = {graph.inputs[at]: n for n, at in enumerate(sorted(graph.parameters))}
        self._call = next((node for node in graph.nodes if node.op is prims.call), None)
        self._packed = self._call.results if self._call else ()

    def text(self) -> str:
        parts = [*self._main(), *(self._packing(self._call) if self._call else ())]
        kernels = dict.fromkeys(each.text for each in self._kernels.values())
        return "".join([_HEADER, *kernels, *parts, "}\n"])

    def _packing(self, call: Node) -> Iterator[str]:
        body, block = call["body"], Block(self._kernels, runs_once=True)
        commands, placed = commands_of(body, self._packed, self._templates)
        numbers = dict(zip(body.inputs, map(self._numbers.__getitem__, call.operands), strict=True))
        buffers = {value: block.fresh() for value in self._packed}
        places = _loaded(block, commands, numbers) | _imported(block, buffers)
        block.run(commands, places | {x: places[result] for x, result in placed.items()})
        arguments = [f"{each}: !hal.buffer" for each in buffers.values()]
        yield _function("pack", arguments, block.lines)
        recipes = recipes_of(commands, numbers, self._kernels)
        recipes |= {result: recipes[x] for x, result in placed.items()}
        listed = [(recipes[x].digest, bytes_of(x), recipes[x].parameters) for x in self._packed]
        stores = []
        for at, (value, name) in enumerate(buffers.items()):
            size = f"{{pyxc.bytes = {bytes_of(value)}}}"
            yield f"util.global private mutable @packed{at} {size} : !hal.buffer\n"
            stores.append(f"util.global.store {name}, @packed{at} : !hal.buffer")
        yield _function("bind", arguments, stores, facts={"pyxc.recipes": json.dumps(listed)})

    def _main(self) -> Iterator[str]:
        graph, block = self._graph, Block(self._kernels)
        buffers = {Value(each.type): block.fresh() for each in graph.outputs}
        commands, placed = commands_of(graph, list(buffers), self._templates)
        views = {value: block.fresh() for value in graph.inputs if value not in self._numbers}
        places = _checked(block, views) | _imported(block, buffers)
        packed = (f"util.global.load @packed{at} : !hal.buffer" for at in range(len(self._packed)))
        places |= _imported(block, dict(zip(self._packed, map(block.add, packed), strict=True)))
        places |= {x: places[result] for x, result in placed.items()}

        loading = Block(self._kernels, runs_once=True)
        loaded, kept = _loaded(loading, commands, self._numbers), dict[Resource, Resource]()
        for at, resource in enumerate(dict.fromkeys(each.resource for each in loaded.values())):
            yield f"util.global private @fixed{at} : {GLOBAL_TYPE}\n"
            loading.lines.append(f"util.global.store {resource.name}, @fixed{at} : {GLOBAL_TYPE}")
            kept[resource] = block.load_global(f"fixed{at}", resource.bytes)
        yield "\n".join(["util.initializer {", *loading.lines, "util.return", "}\n"])
        places |= {x: Place(kept[resource], offset) for x, (resource, offset) in loaded.items()}

        workspace = block.fresh() if all(each.type.is_static for each in views) else None
        size = block.run(commands, places, workspace)
        facts = {"pyxc.donations": donations_of(graph, list(views))}
        facts |= {"pyxc.workspace": str(size)} if workspace else {}
        results = [_view_of(block, value, name) for value, name in buffers.items()]
        arguments = [f"{each}: !hal.buffer_view" for each in views.values()]
        arguments += [f"{each}: !hal.buffer" for each in (*buffers.values(), workspace) if each]
        yield _function("main", arguments, block.lines, results, facts)


def _function(
    name: str,
    arguments: Sequence[str],
    lines: Sequence[str],
    results: Sequence[str] = (),
    facts: Mapping[str, str] = {},
) -> str:
    types = ", ".join(["!hal.buffer_view"] * len(results))
    reflection = ", ".join(f"{key} = {json.dumps(text)}" for key, text in facts.items())
    signature = f"util.func public @{name}({', '.join(arguments)}) -> ({types})"
    start = f"{signature} attributes {{iree.reflection = {{{reflection}}}}} {{"
    end = f"util.return {', '.join(results)} : {types}" if results else "util.return"
    return "\n".join([start, *lines, end, "}\n"])


def _loaded(
    block: Block, commands: Sequence[Command], numbers: Mapping[Value, int]
) -> dict[Value, Place]:
    """Loads the parameters that the commands read, and their constants as one buffer."""
    read = dict.fromkeys(value for each in commands for value in each.reads)
    parameters = (each for each in read if each in numbers)
    places = {x: Place(block.load_parameter(f"p{numbers[x]}", bytes_of(x))) for x in parameters}
    if constants := {x: _padded_bytes(x) for x in read if x.made_by(prims.constant)}:
        pool = block.upload(b"".join(constants.values()))
        offsets = itertools.accumulate(map(len, constants.values()), initial=0)
        places |= {x: Place(pool, offset) for x, offset in zip(constants, offsets, strict=False)}
    return places


def _imported(block: Block, buffers: Mapping[Value, str]) -> dict[Value, Place]:
    return {x: Place(block.import_buffer(name, bytes_of(x))) for x, name in buffers.items()}


def _checked(block: Block, views: Mapping[Value, str]) -> dict[Value, Place]:
    """Reads the symbols from the inputs, and checks each one's type."""
    for value, view in views.items():
        for axis, dim in enumerate(value.shape):
            block.bind(dim, f"hal.buffer_view.dim<{view} : !hal.buffer_view>[{axis}] : index")
    buffers = {}
    for number, (value, view) in enumerate(views.items()):
        subject, expected = f"<{view} : !hal.buffer_view>", _description(block, value)
        block.lines.append(f'hal.buffer_view.assert{subject} message("input{number}") {expected}')
        buffers[value] = block.add(f"hal.buffer_view.buffer{subject} : !hal.buffer")
    return _imported(block, buffers)


def _description(block: Block, value: Value) -> str:
    element = "ui8" if value.dtype is DType.u8 else value.dtype.name
    type_ = block.pure(f"hal.element_type<{element}> : i32")
    encoding = block.pure("hal.encoding_type<dense_row_major> : i32")
    return f"shape([{', '.join(map(block.size, value.shape))}]) type({type_}) encoding({encoding})"


def _view_of(block: Block, value: Value, buffer: str) -> str:
    whole = f"buffer({buffer} : !hal.buffer)[{block.size(0)}, {block.size(bytes_of(value))}]"
    return block.add(
        f"hal.buffer_view.create {whole} {_description(block, value)} : !hal.buffer_view"
    )


def _padded_bytes(constant: Value) -> bytes:
    assert constant.node is not None
    data: bytes = constant.node["value"].tobytes()
    return data + bytes(-len(data) % ALIGNMENT)
