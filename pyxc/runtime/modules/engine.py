"""One of a module's programs, with its weights and state, running on flat arrays."""

import contextlib
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pyxc.errors import CompileError, ModuleError
from pyxc.runtime.buffers import Array, Buffer
from pyxc.runtime.device import rt
from pyxc.runtime.executable import Executable, Instance
from pyxc.runtime.modules import arrays, choosing, files, sizes
from pyxc.runtime.modules.manifest import Build, Entry, Manifest, Slot, Type
from pyxc.runtime.targets import BUILDS


class Engine:
    def __init__(self, folder: Path, manifest: Manifest, build: Build) -> None:
        self._manifest = manifest
        code = files.contents(folder, manifest, build["file"])
        archive = rt.FileHandle.wrap_memory(files.mapped(folder, manifest, manifest["weights"]))
        self._index = rt.ParameterIndex()
        self._index.load_from_file_handle(archive, "irpa")
        try:
            executable = Executable(code, BUILDS[build["target"]][0])
            self._instance = Instance(executable, self._index, archive)
        except CompileError as error:
            raise ModuleError(
                f"{folder} was compiled by IREE {build['iree']}, and does not load in this "
                f"runtime; run: {choosing.rebuild_command(folder)}\n{error}"
            ) from None
        self._functions = {name: executable.function(name) for name in manifest["entries"]}
        # A call holds it from reading the state until the new state is in place.
        self._lock = threading.Lock() if manifest["state"] else contextlib.nullcontext()
        self._state: dict[str, Buffer] = {}
        # A program writes new state beside the old, so that a call that fails changes nothing.
        self._spare = {name: _new(type_, {}) for name, type_ in manifest["state"].items()}
        self.reset()

    def reset(self) -> None:
        fresh, stored = {}, dict(self._index.items())
        for name, type_ in self._manifest["state"].items():
            buffer = fresh[name] = _new(type_, {})
            buffer.block.bytes[:] = np.frombuffer(stored[name].file_view, np.uint8)
        with self._lock:
            self._state = fresh

    def state(self) -> dict[str, Array]:
        with self._lock:
            return {name: buffer.array.copy() for name, buffer in self._state.items()}

    def run(
        self, name: str, arguments: Mapping[str, Array], found: Mapping[str, int], seed: int
    ) -> dict[str, Array]:
        """The results by name. It changes the state, and any arguments that the model writes."""
        entry = self._manifest["entries"][name]
        with self._lock:
            inputs = [self._input(slot, arguments, found, seed) for slot in entry["inputs"]]
            outputs = [
                self._spare[slot["name"]] if slot["kind"] == "state" else _new(slot, found)
                for slot in entry["outputs"]
            ]
            self._instance.call(self._functions[name], inputs, outputs)
            _raise_failed_check(entry, outputs)
            results = {}
            for slot, buffer in zip(entry["outputs"], outputs, strict=True):
                key = slot["name"]
                if slot["kind"] == "state":
                    self._state[key], self._spare[key] = buffer, self._state[key]
                elif slot["kind"] == "argument":
                    arguments[key][...] = buffer.array
                elif slot["kind"] == "result":
                    results[key] = buffer.array
        return results

    def _input(
        self, slot: Slot, arguments: Mapping[str, Array], found: Mapping[str, int], seed: int
    ) -> Buffer:
        if slot["kind"] == "argument":
            return arrays.buffer_of(arguments[slot["name"]])
        if slot["kind"] == "state":
            return self._state[slot["name"]]
        # Of a `size`, the program reads only the length.
        return (
            arrays.buffer_of(np.array(seed, np.int64))
            if slot["kind"] == "seed"
            else _new(slot, found)
        )


def _new(type_: Type, found: Mapping[str, int]) -> Buffer:
    return Buffer.unpooled(sizes.resolve(type_["shape"], found), arrays.dtype_named(type_["dtype"]))


def _raise_failed_check(entry: Entry, outputs: list[Any]) -> None:
    if entry["checks"] and (failed := int(outputs[-1].array)) >= 0:
        check = entry["checks"][failed]
        raise (IndexError if check["error"] == "IndexError" else RuntimeError)(check["message"])
