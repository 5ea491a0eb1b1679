"""Drives a bundle from Python, through its public API, for the tests and the benchmarks.

Both models take and give flat lists of arrays, in the order of `pyxc inspect`.
"""

import base64
import ctypes
import json
import subprocess
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from pyxc.bundle import write_bundle
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules import trees
from pyxc.runtime.modules.arrays import dtype_named
from pyxc.runtime.modules.signatures import slots

STATUSES = (
    "OK BAD_ARGUMENT BAD_INDEX BAD_DATA BAD_WEIGHTS NO_RESOURCES UNSUPPORTED_PROCESSOR".split()
)


class Failure(Exception):
    """Its text is the status, and then the message."""


class _TensorInfo(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("dtype", c_char_p), ("size", c_size_t), ("rank", c_size_t))


class _EntryInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("argument_count", c_size_t),
        ("result_count", c_size_t),
        ("arguments", POINTER(_TensorInfo)),
        ("results", POINTER(_TensorInfo)),
    )


class _Options(ctypes.Structure):
    _fields_ = (("threads", c_int), ("parallel_for", c_void_p), ("pool", c_void_p))


def make(folder: Path, *arguments: str) -> None:
    subprocess.run(["make", "--silent", "-C", folder, *arguments], check=True)


def _addresses(arrays: Sequence[np.ndarray]) -> Any:
    return (c_void_p * len(arrays))(*(each.ctypes.data for each in arrays))


class CModel:
    """One session of the `libmodel.so` in a folder."""

    def __init__(self, folder: Path, kernels: str | None = None, threads: int = 0) -> None:
        library = self._library = ctypes.CDLL(str(folder / "libmodel.so"))
        library.model_entry.restype = POINTER(_EntryInfo)
        library.model_state_size.restype = c_size_t
        self._entries: dict[str, tuple[c_size_t, _EntryInfo]] = {}
        while entry := library.model_entry(number := c_size_t(len(self._entries))):
            self._entries[entry.contents.name.decode()] = number, entry.contents
        self._weights, self._session = c_void_p(), c_void_p()
        path = bytes(folder / "model.weights")
        self._checked("load", path, kernels and kernels.encode(), byref(self._weights))
        self._checked("open", self._weights, byref(_Options(threads)), byref(self._session))

    @classmethod
    def of(cls, module: Path, folder: Path, optimization: str = "-O0") -> "CModel":
        write_bundle(module, "c", folder)
        make(folder, "libmodel.so", f"CFLAGS={optimization} -Wall -Wextra -pedantic -Werror")
        return cls(folder)

    def _checked(self, function: str, *arguments: object) -> None:
        error = ctypes.create_string_buffer(512)
        if status := self._library[f"model_{function}"](*arguments, error):
            raise Failure(f"{STATUSES[status]}: {error.value.decode(errors='replace')}")

    def call(self, name: str, *arrays: np.ndarray, seed: int = 0) -> list[np.ndarray]:
        number, entry = self._entries[name]
        infos = entry.results[: entry.result_count]
        given = [np.array(each.shape, np.int64) for each in arrays]
        shapes = [np.empty(each.rank, np.int64) for each in infos]
        self._checked("shapes", number, _addresses(given), _addresses(shapes))
        results = [
            np.empty(shape, dtype_named(info.dtype.decode()))
            for shape, info in zip(shapes, infos, strict=True)
        ]
        capacities = (c_size_t * len(results))(*(each.size for each in results))
        arrays = tuple(np.require(each, requirements="C") for each in arrays)
        tensors = _addresses(arrays), _addresses(given), _addresses(results)
        self._checked("call", self._session, number, *tensors, capacities, c_uint64(seed))
        return results

    def reset(self) -> None:
        self._library.model_reset(self._session)

    def save(self) -> bytes:
        saved = ctypes.create_string_buffer(self._library.model_state_size())
        self._checked("save", self._session, saved, c_size_t(len(saved)))
        return saved.raw

    def restore(self, saved: bytes) -> None:
        self._checked("restore", self._session, saved, c_size_t(len(saved)))

    def close(self) -> None:
        self._library.model_close(self._session)
        self._library.model_unload(self._weights)


class WasmModel:
    """A model in a Node process, which `bundles.mjs` serves."""

    def __init__(self, folder: Path, entries: dict[str, manifests.Entry]) -> None:
        self._entries = entries
        command = ["node", Path(__file__).with_suffix(".mjs"), folder / "model.mjs"]
        pipe = subprocess.PIPE
        self._node = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    @classmethod
    def of(cls, module: Path, folder: Path) -> "WasmModel":
        write_bundle(module, "wasm", folder)
        return cls(folder, manifests.read(module)["entries"])

    def _ask(self, method: str, *arguments: object) -> Any:
        print(json.dumps([method, arguments], default=_encoded), file=self._node.stdin, flush=True)
        reply = json.loads(self._node.stdout.readline(), object_hook=_decoded)
        if "error" in reply:
            raise Failure(reply["error"])
        return reply.get("result"), reply["arguments"]

    def call(self, name: str, *arrays: np.ndarray, seed: int = 0) -> list[np.ndarray]:
        entry = self._entries[name]
        names = [slot["name"] for slot in slots(entry["inputs"], "argument")]
        leaves: Any = {x: {"data": y, "shape": y.shape} for x, y in zip(names, arrays, strict=True)}
        taken = [each["tree"] for each in entry["arguments"] if trees.tensors_in(each["tree"])]
        options = [{"seed": seed}] * len(slots(entry["inputs"], "seed"))
        result, after = self._ask(name, *(_nested(each, leaves) for each in taken), *options)
        written = _flat({"list": taken}, after[: len(taken)])
        for slot in slots(entry["outputs"], "argument"):
            arrays[names.index(slot["name"])][...] = _array(written[slot["name"]], slot["dtype"])
        given = _flat(entry["results"], result)
        return [_array(given[x["name"]], x["dtype"]) for x in slots(entry["outputs"], "result")]

    def reset(self) -> None:
        self._ask("reset")

    def save(self) -> bytes:
        return bytes(self._ask("save")[0])

    def restore(self, saved: bytes) -> None:
        self._ask("restore", np.frombuffer(saved, np.uint8))

    def close(self) -> None:
        self._node.communicate()


def _encoded(array: np.ndarray) -> dict[str, str]:
    return {"bytes": base64.b64encode(array.tobytes()).decode(), "dtype": array.dtype.name}


def _decoded(fields: dict[str, Any]) -> Any:
    return base64.b64decode(fields["bytes"]) if fields.keys() == {"bytes"} else fields


def _array(tensor: Any, dtype: str) -> np.ndarray:
    if not isinstance(tensor, dict):
        return np.array(tensor, dtype)
    return np.frombuffer(tensor["data"], dtype_named(dtype)).reshape(tensor["shape"])


def _nested(tree: manifests.Tree, leaves: dict[str, Any]) -> Any:
    ((kind, content),) = tree.items()
    if kind in ("tuple", "list"):
        return [_nested(part, leaves) for part in content]
    if kind in ("dict", "namedtuple"):
        return {key: _nested(part, leaves) for key, part in content}
    return trees.put_together(tree, leaves)


def _flat(tree: manifests.Tree, value: Any) -> dict[str, Any]:
    ((kind, content),) = tree.items()
    if not isinstance(content, list):
        return {content: value} if kind in ("tensor", "number") else {}
    is_keyed = kind in ("dict", "namedtuple")
    pairs = [(str(key), part) for key, part in content] if is_keyed else enumerate(content)
    return {name: x for key, part in pairs for name, x in _flat(part, value[key]).items()}
