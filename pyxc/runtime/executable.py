"""Loading and calling a compiled program.

Its `main` takes the inputs, then a buffer for each result, then, if it declares the size of its
temporaries, a workspace. Parameter `n` is named `p<n>` in the scope `weights`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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


class Executable:
    def __init__(self, program: bytes, target: Target) -> None:
        self._device = device_for(target.driver)
        with _loading():
            self._module = rt.VmModule.copy_buffer(self._device.instance, program)
        self._main = self._module.lookup_function("main")
        facts = self._main.reflection
        self.workspace_size: int | None = None
        if "iree.abi.transients" in facts["iree.abi.declaration"]:
            self.workspace_size = int(facts.get("iree.abi.transients.size.constant", 0))

    def bind(
        self, parameters: Sequence[Buffer]
    ) -> Callable[[Sequence[Buffer], Sequence[Buffer]], None]:
        """A function that reads inputs and fills outputs. IREE packs the parameters now."""
        device = self._device
        index = rt.ParameterIndex()
        for number, parameter in enumerate(parameters):
            index.add_buffer(f"p{number}", parameter.block.bytes)
        provider = rt.create_io_parameters_module(
            device.instance, index.create_provider(scope="weights")
        )

        @functools.lru_cache(maxsize=1)
        def context_for(thread_count: int) -> Any:
            with _loading():
                modules = [device.hal_module(thread_count), provider, self._module]
                return rt.VmContext(device.instance, modules)

        with device.turn():
            context_for(threads.count())

        # `parameters` stays alive with the function, since IREE may read it in place.
        def call(
            inputs: Sequence[Buffer], outputs: Sequence[Buffer], _: object = parameters
        ) -> None:
            arguments = rt.VmVariantList(len(inputs) + len(outputs) + 1)
            for buffer in inputs:
                arguments.push_ref(buffer.view(device))
            for buffer in outputs:
                arguments.push_ref(buffer.block.handle(device))
            with device.turn():
                if self.workspace_size is not None:
                    arguments.push_ref(self._workspace(self.workspace_size).handle(device))
                context = context_for(threads.count())
                context.invoke(self._main, arguments, rt.VmVariantList(len(outputs)))
                pool.age()
            tally.counts["executions"] += 1

        return call

    def _workspace(self, size: int) -> Block:
        block = _workspaces.get(self._device)
        if block is None or len(block.bytes) < size:
            block = _workspaces[self._device] = Block(max(1, size))
        return block
