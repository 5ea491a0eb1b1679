"""The module around a program's commands, with the calling convention of `pyxc.runtime`.

The runtime owns the parameters and what is computed from them at load, so that programs can share
both. It calls `pack` to compute the latter, unless that is done, and `bind` to hand them all over.
"""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.lower.bufferization import donations_of
from pyxc.lower.bufferization.assignment import ALIGNMENT, bytes_of
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.mlir import Kernel
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.host.blocks import GLOBAL_TYPE, Block, Place
from pyxc.lower.host.commands import Command, commands_of
from pyxc.lower.host.recipes import recipes_of
from pyxc.lower.machines import Machine

# The attributes tell the runtime how much of IREE's pipeline is left to run.
_HEADER = "module attributes {pyxc.kernels, pyxc.planned} {\n"


def emit_commands(graph: Graph, machine: Machine, repeats: int = 1) -> str:
    """A program for timing `repeats` its commands, so that they outweigh the cost of a call."""
    return _Module(graph, machine, repeats).text()


class _Module:
    def __init__(self, graph: Graph, machine: Machine, repeats: int) -> None:
        self._graph, self._templates, self._repeats = graph, Templates(machine), repeats
        self._kernels: dict[Function, Kernel] = {}
        self._block = functools.partial(Block, machine, self._kernels)
        # A GPU's driver waits for the device when it allocates or frees.
        self._may_allocate = machine.gpu is None
        self._numbers = {graph.inputs[at]: n for n, at in enumerate(sorted(graph.parameters))}
        self._call = next((node for node in graph.nodes if node.op is prims.call), None)
        self._packed = self._call.results if self._call else ()
        self._globals = {value: f"parameter{number}" for value, number in self._numbers.items()}
        self._globals |= {value: f"packed{at}" for at, value in enumerate(self._packed)}

    def text(self) -> str:
        parts = [*self._main(), *(self._binding() if self._numbers else ())]
        kernels = dict.fromkeys(each.text for each in self._kernels.values())
        return "".join([_HEADER, *kernels, *parts, "}\n"])

    def _binding(self) -> Iterator[str]:
        """Both functions take the parameters, and then the packed values."""
        block = self._block(runs_once=True)
        buffers = {value: block.fresh() for value in self._globals}
        arguments = [f"{each}: !hal.buffer" for each in buffers.values()]
        recipes = self._pack(block, self._call, buffers) if self._call else []
        yield _function("pack", arguments, block.lines)
        stores = []
        for value, name in self._globals.items():
            size = f"{{pyxc.bytes = {bytes_of(value)}}}"
            yield f"util.global private mutable @{name} {size} : !hal.buffer\n"
            stores.append(f"util.global.store {buffers[value]}, @{name} : !hal.buffer")
        yield _function("bind", arguments, stores, facts={"pyxc.recipes": json.dumps(recipes)})

    def _pack(self, block: Block, call: Node, buffers: Mapping[Value, str]) -> list[object]:
        """Returns each packed value's recipe, as `pyxc.runtime.packing` takes it."""
        commands, placed = commands_of(call["body"], self._packed, self._templates)
        parameters = dict(zip(call["body"].inputs, call.operands, strict=True))
        used = {x: buffers[parameters.get(x, x)] for x in (*parameters, *self._packed)}
        places = _constants(block, commands) | _imported(block, used)
        block.run(commands, places | {x: places[result] for x, result in placed.items()})
        numbers = {inner: self._numbers[outer] for inner, outer in parameters.items()}
        recipes = recipes_of(commands, numbers, self._kernels)
        recipes |= {result: recipes[x] for x, result in placed.items()}
        return [(recipes[x].digest, bytes_of(x), recipes[x].parameters) for x in self._packed]

    def _main(self) -> Iterator[str]:
        graph, block = self._graph, self._block()
        buffers = {Value(each.type): block.fresh() for each in graph.outputs}
        commands, placed = commands_of(graph, list(buffers), self._templates)
        views = {value: block.fresh() for value in graph.inputs if value not in self._numbers}
        places = _checked(block, views) | _imported(block, buffers)
        read = {value for each in commands for value in each.reads}
        loads = {x: f"util.global.load @{name} : !hal.buffer" for x, name in self._globals.items()}
        places |= _imported(block, {x: block.add(load) for x, load in loads.items() if x in read})
        places |= {x: places[result] for x, result in placed.items()}

        loading = self._block(runs_once=True)
        if constants := _constants(loading, commands):
            pool = next(iter(constants.values())).resource
            yield f"util.global private @constants : {GLOBAL_TYPE}\n"
            store = f"util.global.store {pool.name}, @constants : {GLOBAL_TYPE}"
            yield "\n".join(["util.initializer {", *loading.lines, store, "util.return", "}\n"])
            pool = block.load_global("constants", pool.bytes)
            places |= {x: Place(pool, each.offset) for x, each in constants.items()}

        is_static = all(each.type.is_static for each in views)
        workspace = block.fresh() if is_static or not self._may_allocate else None
        size = block.run(commands * self._repeats, places, workspace)
        facts = {"pyxc.donations": donations_of(graph, list(views))}
        if is_static:
            facts["pyxc.workspace"] = str(size)
        elif workspace:
            facts["pyxc.sizer"] = "workspace_size"
            yield self._workspace_size(list(views), size)
        results = [_view_of(block, value, name) for value, name in buffers.items()]
        arguments = [f"{each}: !hal.buffer_view" for each in views.values()]
        arguments += [f"{each}: !hal.buffer" for each in (*buffers.values(), workspace) if each]
        yield _function("main", arguments, block.lines, results, facts)

    def _workspace_size(self, inputs: Sequence[Value], size: Dim) -> str:
        """A function of `main`'s inputs."""
        block = self._block()
        _bind_symbols(block, views := {value: block.fresh() for value in inputs})
        result = block.add(f"arith.index_castui {block.size(size)} : index to i64")
        arguments = [f"{each}: !hal.buffer_view" for each in views.values()]
        return _function("workspace_size", arguments, block.lines, [result], result_type="i64")


def _function(
    name: str,
    arguments: Sequence[str],
    lines: Sequence[str],
    results: Sequence[str] = (),
    facts: Mapping[str, str] = {},
    result_type: str = "!hal.buffer_view",
) -> str:
    types = ", ".join([result_type] * len(results))
    reflection = ", ".join(f"{key} = {json.dumps(text)}" for key, text in facts.items())
    signature = f"util.func public @{name}({', '.join(arguments)}) -> ({types})"
    start = f"{signature} attributes {{iree.reflection = {{{reflection}}}}} {{"
    end = f"util.return {', '.join(results)} : {types}" if results else "util.return"
    return "\n".join([start, *lines, end, "}\n"])


def _constants(block: Block, commands: Sequence[Command]) -> dict[Value, Place]:
    """Uploads those that the commands read, as one buffer."""
    read = (value for each in commands for value in each.reads)
    constants = {x: _padded_bytes(x) for x in read if x.made_by(prims.constant)}
    if not constants:
        return {}
    pool = block.upload(b"".join(constants.values()))
    offsets = itertools.accumulate(map(len, constants.values()), initial=0)
    return {x: Place(pool, offset) for x, offset in zip(constants, offsets, strict=False)}


def _imported(block: Block, buffers: Mapping[Value, str]) -> dict[Value, Place]:
    return {x: Place(block.import_buffer(name, bytes_of(x))) for x, name in buffers.items()}


def _bind_symbols(block: Block, views: Mapping[Value, str]) -> None:
    for value, view in views.items():
        for axis, dim in enumerate(value.shape):
            block.bind(dim, f"hal.buffer_view.dim<{view} : !hal.buffer_view>[{axis}] : index")


def _checked(block: Block, views: Mapping[Value, str]) -> dict[Value, Place]:
    """Reads the symbols from the inputs, and checks each one's type."""
    _bind_symbols(block, views)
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
