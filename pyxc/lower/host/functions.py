"""The functions of the host code, with the calling convention of `pyxc.runtime`."""

import functools
import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Value
from pyxc.lower.bufferization import donations_of
from pyxc.lower.bufferization.assignment import ALIGNMENT, bytes_of
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.codegen.mlir import Kernel
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.host.blocks import GLOBAL_TYPE, Block, Place
from pyxc.lower.host.commands import Command, commands_of
from pyxc.lower.machines import Machine

# The attributes tell the runtime how much of IREE's pipeline is left to run.
_HEADER = "module attributes {pyxc.kernels, pyxc.planned} {\n"


class HostModule:
    """A program for timing `repeats` its commands, so that they outweigh the cost of a call."""

    def __init__(self, machine: Machine, repeats: int = 1) -> None:
        self.templates, self._repeats = Templates(machine), repeats
        self.kernels: dict[Function, Kernel] = {}
        self.block = functools.partial(Block, machine, self.kernels)
        # A GPU's driver waits for the device when it allocates or frees.
        self._may_allocate = machine.gpu is None

    def text(self, parts: Iterable[str]) -> str:
        functions = list(parts)
        kernels = dict.fromkeys(each.text for each in self.kernels.values())
        return "".join([_HEADER, *kernels, *functions, "}\n"])

    def entry_point(
        self,
        name: str,
        graph: Graph,
        held: Collection[Value],
        load: Callable[[Block, list[Value]], Mapping[Value, Place]],
    ) -> Iterator[str]:
        """The values that are `held` lie in globals, and `load` finds those that it is given."""
        block = self.block()
        buffers = {Value(each.type): block.fresh() for each in graph.outputs}
        commands, placed = commands_of(graph, list(buffers), self.templates)
        views = {value: block.fresh() for value in graph.inputs if value not in held}
        places = _checked(block, views) | imported(block, buffers)
        read = {value for each in commands for value in each.reads}
        places |= load(block, [each for each in held if each in read])
        places |= {x: places[result] for x, result in placed.items()}

        loading = self.block(runs_once=True)
        if constants := uploaded_constants(loading, commands):
            pool, title = next(iter(constants.values())).resource, f"_{name}.constants"
            yield from initializer(loading, {title: pool.name})
            pool = block.load_global(title, pool.bytes)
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
        results = [_view_of(block, value, each) for value, each in buffers.items()]
        arguments = [f"{each}: !hal.buffer_view" for each in views.values()]
        arguments += [f"{each}: !hal.buffer" for each in (*buffers.values(), workspace) if each]
        yield function_text(name, arguments, block.lines, results, facts)

    def _workspace_size(self, inputs: Sequence[Value], size: Dim) -> str:
        """A function of an entry point's inputs."""
        block = self.block()
        _bind_symbols(block, views := {value: block.fresh() for value in inputs})
        result = block.add(f"arith.index_castui {block.size(size)} : index to i64")
        arguments = [f"{each}: !hal.buffer_view" for each in views.values()]
        return function_text("workspace_size", arguments, block.lines, [result], result_type="i64")


def initializer(block: Block, stored: Mapping[str, str]) -> Iterator[str]:
    """Runs the block at load, and keeps some of its buffers in globals of these names."""
    yield from (f"util.global private @{name} : {GLOBAL_TYPE}\n" for name in stored)
    stores = (f"util.global.store {x}, @{name} : {GLOBAL_TYPE}" for name, x in stored.items())
    yield "\n".join(["util.initializer {", *block.lines, *stores, "util.return", "}\n"])


def function_text(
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


def uploaded_constants(block: Block, commands: Sequence[Command]) -> dict[Value, Place]:
    """Uploads those that the commands read, as one buffer."""
    read = (value for each in commands for value in each.reads)
    constants = {x: _padded_bytes(x) for x in read if x.made_by(prims.constant)}
    if not constants:
        return {}
    pool = block.upload(b"".join(constants.values()))
    offsets = itertools.accumulate(map(len, constants.values()), initial=0)
    return {x: Place(pool, offset) for x, offset in zip(constants, offsets, strict=False)}


def imported(block: Block, buffers: Mapping[Value, str]) -> dict[Value, Place]:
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
    return imported(block, buffers)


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
