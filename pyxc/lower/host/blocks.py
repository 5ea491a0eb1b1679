"""Writes the body of one function of the host code."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pyxc.ir.dims import Dim, Factor, surely_less, symbol
from pyxc.ir.graph import Value
from pyxc.lower.bufferization.assignment import ALIGNMENT, assign_buffers, bytes_of, in_waves
from pyxc.lower.codegen import mlir, origins
from pyxc.lower.codegen.loops.ir import Function
from pyxc.lower.host.commands import Command, Copy, Fill
from pyxc.lower.machines import Machine

GLOBAL_TYPE = "!stream.resource<constant>"
# The flag that chooses the target declares this device.
_ON_DEVICE = "on(#hal.device.affinity<@__device_0>)"

# Gives a value's buffer, offset, length and buffer type, as text.
_Locate = Callable[[Value], tuple[str, str, str, str]]


class Resource(NamedTuple):
    """A buffer of IREE's. `size` is the name of the value that holds `bytes`."""

    name: str
    lifetime: str
    bytes: Dim
    size: str

    @property
    def type(self) -> str:
        return f"!stream.resource<{self.lifetime}>{{{self.size}}}"


class Place(NamedTuple):
    resource: Resource
    offset: Dim = 0


class Block:
    def __init__(
        self, machine: Machine, kernels: dict[Function, mlir.Kernel], runs_once: bool = False
    ) -> None:
        """Unless it runs once, IREE records its commands at load and reuses them."""
        self._execute = "stream.cmd.execute once" if runs_once else "stream.cmd.execute"
        self.lines: list[str] = []
        self._machine, self._kernels, self._numbers = machine, kernels, itertools.count()
        self._known: dict[Hashable, str] = {}

    def fresh(self) -> str:
        return f"%v{next(self._numbers)}"

    def add(self, op: str) -> str:
        """Appends an op with one result, and returns its name."""
        self.lines.append(f"{(name := self.fresh())} = {op}")
        return name

    def pure(self, op: str) -> str:
        if op not in self._known:
            self._known[op] = self.add(op)
        return self._known[op]

    def bind(self, dim: Dim, op: str) -> None:
        """Says which op reads a symbol, unless an earlier one does."""
        if not isinstance(dim, int) and dim.name and dim not in self._known:
            self._known[dim] = self.add(op)

    def size(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return self.pure(f"arith.constant {dim} : index")
        if dim not in self._known:
            assert not dim.name, f"no input gives the size {dim}"
            terms = (
                self._joined("muli", [*map(self._factor, factors), self.size(scale)])
                for factors, scale in dim.terms
            )
            self._known[dim] = self._joined("addi", list(terms))
        return self._known[dim]

    def _factor(self, factor: Factor) -> str:
        if isinstance(factor, str):
            return self.size(symbol(factor))
        return self._joined(
            "floordivsi", [self.size(factor.numerator), self.size(factor.denominator)]
        )

    def _joined(self, op: str, operands: Sequence[str]) -> str:
        total, *others = operands
        for each in others:
            total = self.pure(f"arith.{op} {total}, {each} : index")
        return total

    def _halves(self, dim: Dim) -> Iterable[str]:
        for index in (self.size(dim), self._joined("shrui", [self.size(dim), self.size(32)])):
            yield self.pure(f"arith.index_castui {index} : index to i32")

    def _resource(self, op: str, lifetime: str, size: Dim) -> Resource:
        """`op` ends just before the type of its result."""
        resource = Resource(self.fresh(), lifetime, size, self.size(size))
        self.lines.append(f"{resource.name} = {op} {resource.type}")
        return resource

    def allocate(self, size: Dim, lifetime: str) -> Resource:
        return self._resource(f"stream.resource.alloc uninitialized {_ON_DEVICE} :", lifetime, size)

    def import_buffer(self, buffer: str, size: Dim) -> Resource:
        source = f"{buffer} : !hal.buffer -> tensor<?xi8>{{{self.size(size)}}}"
        return self._resource(f"stream.tensor.import {_ON_DEVICE} {source} in", "external", size)

    def load_global(self, name: str, size: Dim) -> Resource:
        loaded = self.pure(f"util.global.load immutable @{name} : {GLOBAL_TYPE}")
        return Resource(loaded, "constant", size, self.size(size))

    def load_parameters(self, sizes: Mapping[str, Dim]) -> list[Resource]:
        """Those of these names in the scope `weights`. On a CPU they stay where they are."""

        def text(name: str) -> str:
            escaped = "".join(f"\\{byte:02X}" for byte in name.encode())
            return self.pure(f'util.buffer.constant : !util.buffer = "{escaped}"')

        if not sizes:
            return []
        scope, zero = text("weights"), self.pure("arith.constant 0 : i64")
        loaded = [Resource(self.fresh(), "constant", x, self.size(x)) for x in sizes.values()]
        pairs = zip(sizes, loaded, strict=True)
        sources = ", ".join(f"{scope}::{text(name)}[{zero}] : {x.type}" for name, x in pairs)
        results = ", ".join([*(each.name for each in loaded), timepoint := self.fresh()])
        load = f"stream.cmd.parameter.load {_ON_DEVICE} {{ {sources} }}"
        self.lines.append(f"{results} = {load} => !stream.timepoint")
        self._wait(timepoint)
        return loaded

    def upload(self, data: bytes) -> Resource:
        resource, zero = self.allocate(len(data), "constant"), self.size(0)
        literal = f'dense<"0x{data.hex()}"> : vector<{len(data)}xi8>'
        held = self.add(f"util.buffer.constant : !util.buffer = {literal}")
        whole = f"{held}[{zero} for {resource.size}] : !util.buffer{{{resource.size}}}"
        file = self.add(f"stream.file.constant {_ON_DEVICE} {whole} -> !stream.file")
        source = f"{file}[{self.pure('arith.constant 0 : i64')}]"
        ranges = f"{source}, {resource.name}[{zero}], {resource.size}"
        types = f"!stream.file -> {resource.type} => !stream.timepoint"
        self._wait(self.add(f"stream.file.read {_ON_DEVICE} : {ranges} : {types}"))
        return resource

    def _wait(self, timepoint: str) -> None:
        fence = self.add(f"stream.timepoint.export {_ON_DEVICE} {timepoint} => (!hal.fence)")
        forever = self.pure("arith.constant -1 : i32")
        until = f"until([{fence}]) timeout_millis({forever})"
        status = self.add(f'hal.fence.await {until} flags("None") : i32')
        self.lines.append(f'util.status.check_ok {status}, "a program failed"')

    def run(
        self, commands: Sequence[Command], places: dict[Value, Place], workspace: str | None = None
    ) -> Dim:
        """Returns the size of the temporaries, which it allocates unless there is a `workspace`."""
        waves = in_waves(commands)
        offsets, size = assign_buffers(waves, places)
        if offsets:
            # A temporary may be empty, and IREE refuses to allocate or to bind nothing.
            size += ALIGNMENT * (not workspace or not isinstance(size, int))
            memory = (
                self.import_buffer(workspace, size)
                if workspace
                else self.allocate(size, "transient")
            )
            places = places | {value: Place(memory, offset) for value, offset in offsets.items()}
        if waves:
            self._wait(self._submit(waves, places))
        return size

    def _submit(self, waves: Sequence[Sequence[Command]], places: Mapping[Value, Place]) -> str:
        captured: dict[Resource, str] = {}

        def locate(value: Value) -> tuple[str, str, str, str]:
            resource, offset = places[value]
            name = captured.setdefault(resource, f"{resource.name}_in")
            return name, self.size(offset), self.size(bytes_of(value)), resource.type

        body = []
        for wave in waves:
            texts = [self._command(each, locate) for each in wave]
            body += ["stream.cmd.concurrent {", *texts, "}"] if wave[1:] else texts
        operands = ", ".join(f"{x.name} as {name}: {x.type}" for x, name in captured.items())
        start = f"{self._execute} {_ON_DEVICE} with({operands}) {{"
        return self.add("\n".join([start, *body, "} => !stream.timepoint"]))

    def _command(self, command: Command, locate: _Locate) -> str:
        if isinstance(command, Fill):
            name, offset, length, type_ = locate(*command.writes)
            word = f"i{8 * len(command.pattern)}"
            bits = int.from_bytes(command.pattern, "little", signed=True)
            pattern = self.pure(f"arith.constant {bits} : {word}")
            return f"stream.cmd.fill {pattern}, {name}[{offset} for {length}] : {word} -> {type_}"
        if isinstance(command, Copy):
            source, start, length, old = locate(*command.reads)
            target, offset, _, new = locate(*command.writes)
            ranges = f"{source}[{start}], {target}[{offset}], {length}"
            return f"stream.cmd.copy {ranges} : {old} -> {new}"
        function = command.function
        if function not in self._kernels:
            self._kernels[function] = mlir.render(function, self._machine)
        name, count = self._kernels[function].name, self.size(self._kernels[function].workgroups)
        origins.note(name, command.node)
        arguments = zip(function.arguments, self._kernels[function].words, strict=True)
        words = [x for op, n in arguments for x in itertools.islice(self._halves(op.attribute), n)]
        constants = f"({', '.join(words)} : {', '.join(['i32'] * len(words))})" if words else ""

        def binding(value: Value) -> str:
            buffer, offset, length, type_ = locate(value)
            if self._machine.gpu and not surely_less(0, value.size):
                # A driver rejects an empty range. Every buffer has room for one that is not.
                length = self._joined("maxui", [length, self.size(1)])
            access = "rw" if value in command.writes else "ro"
            return f"{access} {buffer}[{offset} for {length}] : {type_}"

        bindings = ", ".join(map(binding, command.bindings))
        return f"stream.cmd.dispatch @{name}::@{name}[{count}]{constants} {{ {bindings} }}"
