"""Loading and calling a compiled program.

Each function takes its inputs, then a buffer for each result, then, if it declares the size of its
temporaries, a workspace. Parameters are found by name in the scope `weights`.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyxc import tally
from pyxc.errors import CompileError
from pyxc.runtime import threads
from pyxc.runtime.buffers import Block, Buffer, pool
from pyxc.runtime.device import Device, device_for, rt
from pyxc.runtime.targets import Target

_workspaces: dict[Device, Block] = {}


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    try:
        with tally.timing("loading"):
            yield
    except (IndexError, RuntimeError, ValueError) as error:
        raise CompileError(f"IREE could not load its program: {error}") from None


class Function(NamedTuple):
    handle: Any
    workspace_size: int | None


class Executable:
    def __init__(self, program: bytes, target: Target) -> None:
        self.device = device_for(target.driver)
        with _loading():
            self.module = rt.VmModule.copy_buffer(self.device.instance, program)

    def function(self, name: str = "main") -> Function:
        handle = self.module.lookup_function(name)
        return Function(handle, _workspace_size(handle))


def workspace_sizes(program: bytes, names: Iterable[str]) -> dict[str, int | None]:
    """By function. The program may be for any machine."""
    module = rt.VmModule.copy_buffer(rt.VmInstance(), program)
    return {name: _workspace_size(module.lookup_function(name)) for name in names}


def _workspace_size(function: Any) -> int | None:
    facts = function.reflection
    if "iree.abi.transients" not in facts["iree.abi.declaration"]:
        return None
    return int(facts.get("iree.abi.transients.size.constant", 0))


def index_of(parameters: Mapping[str, Any]) -> Any:
    """IREE's table of named parameters, over these objects' own memory."""
    index = rt.ParameterIndex()
    for name, memory in parameters.items():
        index.add_buffer(name, memory)
    return index


class Instance:
    """A program with its parameters, which IREE packs now. `owner` keeps their memory alive."""

    def __init__(self, executable: Executable, index: Any, owner: object = None) -> None:
        device = self._device = executable.device
        self._owner = owner
        provider = rt.create_io_parameters_module(
            device.instance, index.create_provider(scope="weights")
        )

        @functools.lru_cache(maxsize=1)
        def context_for(thread_count: int) -> Any:
            with _loading():
                modules = [device.hal_module(thread_count), provider, executable.module]
                return rt.VmContext(device.instance, modules)

        self._context_for = context_for
        with device.turn():
            context_for(threads.count())

    def call(self, function: Function, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """Reads the inputs, and fills the outputs."""
        device = self._device
        arguments = rt.VmVariantList(len(inputs) + len(outputs) + 1)
        for buffer in inputs:
            arguments.push_ref(buffer.view(device))
        for buffer in outputs:
            arguments.push_ref(buffer.block.handle(device))
        with device.turn():
            if function.workspace_size is not None:
                arguments.push_ref(self._workspace(function.workspace_size).handle(device))
            context = self._context_for(threads.count())
            context.invoke(function.handle, arguments, rt.VmVariantList(len(outputs)))
            pool.age()
        tally.counts["executions"] += 1

    def _workspace(self, size: int) -> Block:
        block = _workspaces.get(self._device)
        if block is None or len(block.bytes) < size:
            block = _workspaces[self._device] = Block(max(1, size))
        return block
