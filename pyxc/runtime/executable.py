"""Loading and calling a compiled program.

Each function takes its inputs, then a buffer for each result, then, if it declares the size of its
temporaries, a workspace. Parameters are handed to `bind`, or if there is none, found by name in the
scope `weights`.
"""

import contextlib
import copy
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyxc.errors import CompileError
from pyxc.runtime import threads
from pyxc.runtime.bindings import rt
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.device import Host, Stream
from pyxc.runtime.gpus.memory import is_exhaustion, is_loss
from pyxc.runtime.packing import Packed, packed_for
from pyxc.runtime.targets import Target
from pyxc.support import interrupts, stats


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    try:
        with stats.timing("loading"):
            yield
    except (IndexError, RuntimeError, ValueError) as error:
        # These errors are not caused by the program itself.
        interrupts.pass_on(error)
        if is_loss(error) or (is_exhaustion(error) and "memory" in str(error).lower()):
            raise
        raise CompileError(f"IREE could not load its program: {error}") from None


class Function(NamedTuple):
    handle: Any
    workspace_size: int | None
    # Maps an output's position to that of the input whose buffer the caller may donate for it.
    donations: dict[int, int]
    # The function that gives the size of the workspace from the inputs, if that is not fixed.
    sizer: Any = None


class Executable:
    def __init__(self, program: bytes, target: Target) -> None:
        self.device = target.device()
        with _loading():
            self.module = rt.VmModule.copy_buffer(self.device.instance, program)

    @property
    def recipes(self) -> str | None:
        """The values that it computes at load, if it has a `bind`."""
        binder = self.module.lookup_function("bind")
        return str(binder.reflection["pyxc.recipes"]) if binder else None

    def function(self, name: str = "main") -> Function:
        handle = self.module.lookup_function(name)
        pairs = (each.split(":") for each in handle.reflection.get("pyxc.donations", "").split())
        donations = {int(output): int(input_) for input_, output in pairs}
        sizer = handle.reflection.get("pyxc.sizer")
        sizer = sizer and self.module.lookup_function(sizer)
        return Function(handle, _workspace_size(handle), donations, sizer)


def workspace_sizes(program: bytes, names: Iterable[str]) -> dict[str, int | None]:
    """Each function's workspace size. The program need not be able to run on this machine."""
    module = rt.VmModule.copy_buffer(rt.VmInstance(), program)
    return {name: _workspace_size(module.lookup_function(name)) for name in names}


def _workspace_size(function: Any) -> int | None:
    facts = function.reflection
    if "pyxc.workspace" in facts:
        return int(facts["pyxc.workspace"])
    if "iree.abi.transients" not in facts.get("iree.abi.declaration", ""):
        return None
    return int(facts.get("iree.abi.transients.size.constant", 0))


def index_of(parameters: Mapping[str, Any]) -> Any:
    """Builds IREE's index of named parameters, without copying their data."""
    index = rt.ParameterIndex()
    for name, memory in parameters.items():
        index.add_buffer(name, memory)
    return index


def _hand_over(
    parameters: Sequence[Buffer], packed: Sequence[Packed], executable: Executable, context: Any
) -> None:
    """If any value is new, all are computed. The others get the bytes that they had."""
    memories = executable.device.memories([*parameters, *(each.buffer for each in packed)])
    for name in ["bind"] if all(each.is_filled for each in packed) else ["pack", "bind"]:
        function = executable.module.lookup_function(name)
        context.invoke(function, _listed(memories), rt.VmVariantList(0))
    for each in packed:
        each.is_filled = True


def _listed(arguments: Sequence[Any]) -> Any:
    listed = rt.VmVariantList(len(arguments))
    for argument in arguments:
        listed.push_ref(argument)
    return listed


class Instance:
    """A program with its parameters, which are packed now.

    They are buffers, or an index of IREE's, whose memory `owner` keeps alive. Without a
    `thread_count`, each call uses that of the process.
    """

    def __init__(
        self,
        executable: Executable,
        parameters: Sequence[Buffer] | Any,
        owner: object = None,
        is_parallel: bool = True,
        thread_count: int | None = None,
    ) -> None:
        device = self._device = executable.device
        self._thread_count = thread_count
        self._owner, recipes = (owner, parameters), executable.recipes
        index: Any = parameters
        packed = [] if recipes is None else packed_for(recipes, parameters, device)
        if isinstance(parameters, Sequence):
            named = enumerate(parameters if recipes is None else ())
            index = index_of({f"p{number}": each.block.bytes for number, each in named})
        # Set by a call once nothing, not even an interrupt, can stop the program from running.
        self.has_run = False
        provider = rt.create_io_parameters_module(
            device.instance, index.create_provider(scope="weights")
        )

        # On the CPU, each thread count needs its own context. Only a tiny program alternates
        # between two.
        @functools.lru_cache(maxsize=1 if is_parallel else 2)
        def context_for(hal_module: Any) -> Any:
            with _loading():
                context = rt.VmContext(device.instance, [hal_module, provider, executable.module])
                if recipes is not None:
                    _hand_over(parameters, packed, executable, context)
                return context

        self._context_for = context_for
        with device.turn():
            self._context(is_parallel)

    def fork(self) -> "Instance":
        """Shares the parameters, packed ones included, and has its own `has_run`.

        The two also share IREE's context. Its calls may overlap, since a program writes its
        globals only at load.
        """
        return copy.copy(self)

    def _context(self, is_parallel: bool) -> Any:
        count = (self._thread_count or threads.count()) if is_parallel else 1
        return self._context_for(self._device.hal_module(count))

    def call(
        self,
        function: Function,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        is_parallel: bool = True,
        stream: Stream | None = None,
    ) -> int | None:
        """Reads the inputs, and fills the outputs. Returns the size of its workspace, if any."""
        stream, size = stream or self._device, function.workspace_size
        with stream.turn():
            context = self._context(is_parallel)
            arguments = stream.arguments(inputs, outputs)
            if function.sizer:
                sizes = rt.VmVariantList(1)
                context.invoke(function.sizer, _listed(arguments[: len(inputs)]), sizes)
                size = sizes.get_variant(0)
            if size is not None:
                arguments.append(stream.workspace(size))
            listed = _listed(arguments)
            results = rt.VmVariantList(len(outputs))
            try:
                self.has_run = True
                context.invoke(function.handle, listed, results)
            except (RuntimeError, ValueError) as error:
                interrupts.pass_on(error)
                self.has_run = False
                if is_exhaustion(error) and isinstance(self._device, Host):
                    raise MemoryError("a compiled program cannot get its memory") from error
                raise
        stats.counts["executions"] += 1
        return size
