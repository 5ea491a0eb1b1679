"""The module around a program's commands, with the calling convention of `pyxc.runtime`."""

from collections.abc import Iterable, Mapping

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Value
from pyxc.lower.bufferization import donations_of
from pyxc.lower.bufferization.assignment import (
    ALIGNMENT,
    aligned_bytes_of,
    bytes_of,
)
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.mlir import Kernel
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.host.blocks import GLOBAL_TYPE, Block, Place, Resource
from pyxc.lower.host.commands import Command, commands_of
from pyxc.lower.machines import Machine

# The attributes tell the runtime how much of IREE's pipeline is left to run.
_HEADER = "module attributes {pyxc.kernels, pyxc.planned} {\n"


def emit_commands(graph: Graph, machine: Machine) -> str:
    return _Module(graph, machine).text()


class _Module:
    """Its globals are the parameters, the constants, and the results of the work at load."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self._graph, self._kernels = graph, dict[Function, Kernel]()
        templates = Templates(machine)
        call = next((node for node in graph.nodes if node.op is prims.call), None)
        self._at_load = call["body"] if call else Graph()
        self._packed = list(call.results) if call else []
        self._given = dict(zip(self._at_load.inputs, call.operands if call else (), strict=True))
        self._results = [Value(each.type) for each in graph.outputs]
        self._loading = commands_of(self._at_load, self._packed, templates)
        self._running = commands_of(graph, self._results, templates)
        read = (
            x for part in (self._loading, self._running) for each in part[0] for x in each.reads
        )
        self._constants = [x for x in dict.fromkeys(read) if x.made_by(prims.constant)]
        self._parameters = [graph.inputs[at] for at in sorted(graph.parameters)]
        # Each global's size, and each value's global and offset.
        self._sizes: dict[str, Dim] = {}
        self._homes: dict[Value, tuple[str, Dim]] = {}
        for number, value in enumerate(self._parameters):
            self._sizes[f"p{number}"], self._homes[value] = bytes_of(value), (f"p{number}", 0)
        for name, values in ("constants", self._constants), ("packed", self._packed):
            for value in values:
                self._homes[value] = name, self._sizes.get(name, 0)
                self._sizes[name] = self._sizes.get(name, 0) + aligned_bytes_of(value)

    def text(self) -> str:
        functions = [self._initializer(), self._main()]
        kernels = dict.fromkeys(each.text for each in self._kernels.values())
        declared = [
            f"util.global private @{name} {{pyxc.bytes = {self._sizes[name]}}} : {GLOBAL_TYPE}\n"
            for name in self._globals_of(self._running[0])
        ]
        return "".join([_HEADER, *kernels, *declared, *functions, "}\n"])

    def _globals_of(self, commands: Iterable[Command]) -> list[str]:
        used = (self._given.get(x, x) for each in commands for x in each.reads)
        return list(dict.fromkeys(self._homes[x][0] for x in used if x in self._homes))

    def _places(self, resources: Mapping[str, Resource]) -> dict[Value, Place]:
        homes = self._homes.items()
        return {x: Place(resources[name], at) for x, (name, at) in homes if name in resources}

    def _initializer(self) -> str:
        block, (commands, placed) = Block(self._kernels, runs_once=True), self._loading
        kept = self._globals_of(self._running[0])
        wanted = dict.fromkeys([*kept, *self._globals_of(commands), *["packed"] * bool(commands)])
        resources = {name: self._create(block, name) for name in wanted}
        if commands:
            places = self._places(resources)
            places |= {x: places[given] for x, given in self._given.items() if given in places}
            places |= {x: places[result] for x, result in placed.items()}
            block.run(commands, places)
        for name in kept:
            block.lines.append(f"util.global.store {resources[name].name}, @{name} : {GLOBAL_TYPE}")
        return "\n".join(["util.initializer {", *block.lines, "util.return", "}\n"])

    def _create(self, block: Block, name: str) -> Resource:
        if name == "constants":
            return block.upload(b"".join(map(_padded_bytes, self._constants)))
        if name == "packed":
            return block.allocate(self._sizes[name], "constant")
        return block.load_parameter(name, self._sizes[name])

    def _main(self) -> str:
        block, (commands, placed) = Block(self._kernels), self._running
        passed = [each for each in self._graph.inputs if each not in self._homes]
        views = {value: block.fresh() for value in passed}
        buffers = {value: block.fresh() for value in self._results}
        for value, view in views.items():
            for axis, dim in enumerate(value.shape):
                block.bind(dim, f"hal.buffer_view.dim<{view} : !hal.buffer_view>[{axis}] : index")
        used = self._globals_of(commands)
        places = self._places({name: block.load_global(name, self._sizes[name]) for name in used})
        for number, (value, view) in enumerate(views.items()):
            subject = f"{view} : !hal.buffer_view"
            expected = f'message("input{number}") {_description(block, value)}'
            block.lines.append(f"hal.buffer_view.assert<{subject}> {expected}")
            buffer = block.add(f"hal.buffer_view.buffer<{subject}> : !hal.buffer")
            places[value] = Place(block.import_buffer(buffer, bytes_of(value)))
        places |= {x: Place(block.import_buffer(name, bytes_of(x))) for x, name in buffers.items()}
        places |= {x: places[result] for x, result in placed.items()}
        workspace = block.fresh() if all(each.type.is_static for each in passed) else None
        size = block.run(commands, places, workspace)
        facts = {"pyxc.donations": donations_of(self._graph, passed)}
        facts |= {"pyxc.workspace": str(size)} if workspace else {}
        results = [_view_of(block, value, name) for value, name in buffers.items()]
        arguments = [f"{each}: !hal.buffer_view" for each in views.values()]
        arguments += [f"{each}: !hal.buffer" for each in (*buffers.values(), workspace) if each]
        types = ", ".join(["!hal.buffer_view"] * len(results))
        reflection = ", ".join(f'{key} = "{text}"' for key, text in facts.items())
        signature = f"util.func public @main({', '.join(arguments)}) -> ({types})"
        start = f"{signature} attributes {{iree.reflection = {{{reflection}}}}} {{"
        end = f"util.return {', '.join(results)} : {types}" if results else "util.return"
        return "\n".join([start, *block.lines, end, "}\n"])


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
