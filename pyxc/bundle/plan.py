"""All that a runtime needs to know of a module, whatever its language."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pyxc.bundle.programs import AnyStep, Check, Kernels, Place, Program, program_of
from pyxc.bundle.signatures import Signature, signature_of, value_of
from pyxc.bundle.weights import Weights
from pyxc.compiler.aot import dtype_names_in, functions_for
from pyxc.ir import prims
from pyxc.ir.graph import Graph, Value
from pyxc.ir.types import static
from pyxc.lower import pipeline
from pyxc.lower.bufferization.assignment import aligned_bytes_of
from pyxc.lower.bufferization.globals import share_globals
from pyxc.lower.codegen.templates import Templates
from pyxc.lower.host.commands import Copy, Fill
from pyxc.lower.host.control import steps_of
from pyxc.lower.machines import MACHINES
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.manifest import Manifest
from pyxc.runtime.modules.specializations import functions_of
from pyxc.runtime.targets import BUNDLED, Variant, variants_for

_STATE_MAGIC = b"pyxcst01"


class Build(NamedTuple):
    """The programs for one kind of processor. `pack` runs at load, and fills `packed_bytes`."""

    variant: Variant
    kernels: Kernels
    packed_bytes: int
    pack: Program
    reset: Program
    # By the name of the function.
    entries: dict[str, Program]


class Plan(NamedTuple):
    name: str
    target: str
    signatures: dict[str, Signature]
    builds: list[Build]
    weights: Weights
    # Only `pack` reads the rest of the weights file.
    kept_bytes: int
    state_bytes: int
    # What a saved state starts with. It names the state's tensors and their types.
    state_header: bytes


def plan_of(
    manifest: Manifest,
    graphs: Mapping[str, Graph],
    stored: Mapping[str, memoryview],
    name: str,
    target: str,
) -> Plan:
    """`graphs` is by entry point. `stored` has the bytes of the weights and the first state."""
    module = _Module(manifest, stored, graphs)
    dtypes = dtype_names_in(graphs)
    schedules = [_Schedule(module, each) for each in variants_for(BUNDLED[target], dtypes)]
    for each in schedules:
        each.store_what_is_read_by([*module.reset, *itertools.chain(*each.entries.values())])
    kept_bytes = module.weights.size
    for each in schedules:
        each.store_what_is_read_by(each.pack)
    types = [[key, each["dtype"], each["shape"]] for key, each in manifest["state"].items()]
    digest = hashlib.sha256(json.dumps(types, separators=(",", ":")).encode()).digest()
    builds = [each.build() for each in schedules]
    state = module.state_bytes, _STATE_MAGIC + digest[:8]
    return Plan(name, target, module.signatures, builds, module.weights, kept_bytes, *state)


def _in_a_row(space: str, values: Iterable[Value]) -> tuple[dict[Value, Place], int]:
    places, size = {}, 0
    for value in values:
        places[value] = Place(space, size)
        size += static(aligned_bytes_of(value))
    return places, size


class _Module:
    """What the builds share."""

    def __init__(
        self, manifest: Manifest, stored: Mapping[str, memoryview], graphs: Mapping[str, Graph]
    ) -> None:
        self.stored, self.weights = stored, Weights()
        self.functions = functions_for(manifest["entries"], graphs)
        self.signatures = {name: signature_of(each) for name, each in manifest["entries"].items()}
        self.by_function = {
            function: each
            for name, each in self.signatures.items()
            for function in functions_of(name, each.entry)
        }
        self.state = {name: value_of(type_) for name, type_ in manifest["state"].items()}
        self.state_places, self.state_bytes = _in_a_row("state", self.state.values())
        first = {name: Value(x.type) for name, x in self.state.items() if name in stored}
        self.first_values = {value: name for name, value in first.items()}
        self.reset: list[AnyStep] = [
            Copy([first[name]], [value]) if name in first else Fill(b"\0", [value])
            for name, value in self.state.items()
        ]


class _Schedule:
    """The steps of one build, before the weights have their places."""

    def __init__(self, module: _Module, variant: Variant) -> None:
        machine = MACHINES[variant.machine or ""]
        self._module, self._variant, self._kernels = module, variant, Kernels(machine)
        self._templates = Templates(machine)
        passes = pipeline.passes_for(pipeline.Backend("cpu", machine))
        functions = {
            name: (pipeline.run_passes(g, passes), x) for name, (g, x) in module.functions.items()
        }
        parameters, at_load, graphs, names = share_globals(functions, machine)
        self._stored = module.first_values | {value: key for key, value in parameters.items()}
        packed = [Value(each.type) for each in at_load.outputs]
        self._places, self._packed_bytes = _in_a_row("packed", packed)
        self._places |= module.state_places
        buffers = {names[value]: value for value in at_load.inputs}
        buffers |= zip(map(names.__getitem__, at_load.outputs), packed, strict=True)
        self._globals = {value: buffers[name] for value, name in names.items()}
        self.pack = steps_of(at_load, at_load.inputs, packed, self._templates)
        self.entries = {
            name: self._steps(module.by_function[name], x) for name, x in graphs.items()
        }

    def _steps(self, signature: Signature, graph: Graph) -> list[AnyStep]:
        """The state changes only after the check, or in place where a failed check skips that."""
        entry, state = signature.entry, self._module.state

        def in_workspace(side: str, slot: manifests.Slot, like: Value) -> Value:
            value = Value(like.type)
            if (offset := signature.offsets.get((side, slot["kind"], slot["name"]))) is not None:
                self._places[value] = Place("workspace", offset)
            return value

        passed = [each for each in graph.inputs if each not in self._globals]
        buffers = self._globals | {
            value: state[slot["name"]]
            if slot["kind"] == "state"
            else in_workspace("inputs", slot, value)
            for value, slot in zip(passed, entry["inputs"], strict=True)
        }
        results, commits = [], []
        for output, slot in zip(graph.outputs, entry["outputs"], strict=True):
            donation = output.made_by(prims.donate)
            results.append(
                buffers[donation.operands[1]] if donation else in_workspace("outputs", slot, output)
            )
            if slot["kind"] == "state" and not donation:
                commits.append(Copy(results[-1:], [state[slot["name"]]]))
        steps = steps_of(graph, [buffers[each] for each in graph.inputs], results, self._templates)
        return [*steps, *[Check(results[-1:])] * bool(entry["checks"]), *commits]

    def store_what_is_read_by(self, steps: Sequence[AnyStep]) -> None:
        for value in (each for step in steps for each in step.reads):
            if value in self._stored:
                key: str | bytes = self._stored[value]
                data: bytes | memoryview = self._module.stored.get(self._stored[value], b"")
            elif constant := value.made_by(prims.constant):
                key = data = constant["value"].tobytes()
            else:
                continue
            self._places[value] = Place("weights", self._module.weights.add(key, data))

    def build(self) -> Build:
        places, kernels = self._places, self._kernels
        entries = {
            name: program_of(self.entries[name], places, kernels, signature.names, signature.end)
            for name, signature in self._module.by_function.items()
        }
        pack, reset = (program_of(x, places, kernels) for x in (self.pack, self._module.reset))
        return Build(self._variant, kernels, self._packed_bytes, pack, reset, entries)
