"""One of a module's programs, with its weights and state, running on flat arrays."""

import contextlib
import copy
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pyxc.errors import CompileError, ModuleError
from pyxc.runtime import threads
from pyxc.runtime.bindings import rt
from pyxc.runtime.buffers import Array, Buffer
from pyxc.runtime.executable import Executable, Instance
from pyxc.runtime.modules import arrays, choosing, files, sizes
from pyxc.runtime.modules.manifest import Build, Check, Entry, Manifest, Slot, Type
from pyxc.runtime.modules.specializations import function_for
from pyxc.runtime.targets import EXPORTED
from pyxc.support import interrupts


class Engine:
    def __init__(
        self, folder: Path, manifest: Manifest, build: Build, thread_count: int | None = None
    ) -> None:
        self._manifest = manifest
        code = files.contents(folder, manifest, build["file"])
        archive = files.handle_of(files.mapped(folder, manifest, manifest["weights"]))
        self._index = rt.ParameterIndex()
        self._index.load_from_file_handle(archive, "irpa")
        try:
            executable = Executable(code, EXPORTED[build["target"]])
            count = thread_count or threads.count()
            self._instance = Instance(executable, self._index, archive, thread_count=count)
        except CompileError as error:
            raise ModuleError(
                f"{folder} was compiled by IREE {build['iree']}, and does not load in this "
                f"runtime; run: {choosing.rebuild_command(folder)}\n{error}"
            ) from None
        self._device = executable.device
        self._functions = {name: executable.function(name) for name in build["workspaces"]}
        self._start()

    def fork(self) -> "Engine":
        """An engine over the same weights, whose state is its own and starts afresh."""
        other = copy.copy(self)
        other._instance = self._instance.fork()
        other._start()
        return other

    def _start(self) -> None:
        # A call holds it from reading the state until the new state is in place.
        lock = threading.Lock() if self._manifest["state"] else contextlib.nullcontext()
        self._lock = interrupts.guarded(lock)
        self._state: dict[str, Buffer] = {}
        self.reset()

    def reset(self) -> None:
        fresh, stored = {}, dict(self._index.items())
        for name, type_ in self._manifest["state"].items():
            buffer = fresh[name] = Buffer.zeros(*_resolved(type_, {}))
            if name in stored and buffer.array.size:
                buffer.block.bytes[:] = np.frombuffer(stored[name].file_view, np.uint8)
        with self._lock:
            self._state = fresh

    def state(self) -> dict[str, Array]:
        with self._lock:
            return {name: buffer.array.copy() for name, buffer in self._state.items()}

    def set_state(self, checked: Mapping[str, Array]) -> None:
        copies = {name: arrays.copy_of(array) for name, array in checked.items()}
        with self._lock:
            self._state |= copies

    def run(
        self, name: str, arguments: Mapping[str, Array], found: Mapping[str, int], seed: int
    ) -> dict[str, Array]:
        """Returns the results by name, and updates the state and any mutated arguments."""
        entry = self._manifest["entries"][name]
        function = self._functions[function_for(name, entry, found)]
        with self._lock:
            inputs = [self._input(slot, arguments, found, seed) for slot in entry["inputs"]]
            # New state gets a separate buffer, unless the program can safely update it in place.
            outputs = [
                inputs[function.donations[at]]
                if at in function.donations
                else self._device.new(*_resolved(slot, found), pooled=False)
                for at, slot in enumerate(entry["outputs"])
            ]
            filled = list(zip(entry["outputs"], outputs, strict=True))

            def keep_new_state() -> None:
                if self._instance.has_run and _failed_check(entry, outputs) is None:
                    self._state |= {
                        slot["name"]: x for slot, x in filled if slot["kind"] == "state"
                    }

            self._instance.has_run = False
            try:
                self._instance.call(function, inputs, outputs, stream=self._device.stream())
            finally:
                # An interrupted call changes all of the state or none of it.
                if self._state:
                    interrupts.finish(keep_new_state)
        if check := _failed_check(entry, outputs):
            raise (IndexError if check["error"] == "IndexError" else RuntimeError)(check["message"])
        for slot, buffer in filled:
            if slot["kind"] == "argument":
                arguments[slot["name"]][...] = buffer.array
        return {slot["name"]: x.array for slot, x in filled if slot["kind"] == "result"}

    def _input(
        self, slot: Slot, arguments: Mapping[str, Array], found: Mapping[str, int], seed: int
    ) -> Buffer:
        if slot["kind"] == "argument":
            return arrays.buffer_of(arguments[slot["name"]])
        if slot["kind"] == "state":
            return self._state[slot["name"]]
        if slot["kind"] == "seed":
            return arrays.buffer_of(np.array(seed, np.int64))
        # For a `size` input, the program reads only the buffer's length.
        return self._device.new(*_resolved(slot, found), pooled=False)


def _resolved(type_: Type, found: Mapping[str, int]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    return sizes.resolve(type_["shape"], found), arrays.dtype_named(type_["dtype"])


def _failed_check(entry: Entry, outputs: list[Buffer]) -> Check | None:
    failed = int(outputs[-1].array) if entry["checks"] else -1
    return entry["checks"][failed] if failed >= 0 else None
