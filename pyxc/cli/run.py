"""`pyxc run`."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyxc.errors import ArgumentError, PyxcError
from pyxc.runtime.buffers import Array
from pyxc.runtime.modules import arrays, choosing, signatures
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.engine import Engine
from pyxc.runtime.modules.manifest import Slot
from pyxc.runtime.modules.module import default_entry

_BENCHMARK_SECONDS = 2
_MIN_CALLS, _MAX_CALLS = 5, 10_000


def run(
    module: Path,
    inputs: Sequence[Path],
    outputs: Sequence[Path],
    entry: str | None,
    target: str | None,
    seed: int | None,
    benchmark: bool,
) -> int:
    """Runs an exported module on .npy files, in the order that `inspect` shows."""
    manifest = manifests.read(module)
    name = entry or default_entry(list(manifest["entries"]))
    if name not in manifest["entries"]:
        raise ArgumentError(
            f"there is no entry point {name}; there are {list(manifest['entries'])}"
        )
    signature = manifest["entries"][name]
    taken = signatures.slots(signature["inputs"], "argument")
    _require_one_each("--input", inputs, taken)
    if outputs:
        _require_one_each("--output", outputs, signatures.slots(signature["outputs"], "result"))
    leaves = {slot["name"]: _read(path, slot) for path, slot in zip(inputs, taken, strict=True)}
    call = name, *signatures.checked(signature, leaves), signatures.seed_from(seed)
    engine = Engine(module, manifest, choosing.choose(module, manifest, target))
    try:
        results = engine.run(*call)
    except (IndexError, RuntimeError) as error:
        raise PyxcError(f"{name} failed: {error}") from None
    for path, result in zip(outputs, results.values(), strict=False):
        with path.open("wb") as file:
            np.save(file, result)
    for key, result in {} if outputs else results.items():
        print(f"{key}: {result.dtype}{list(result.shape)}\n{result}")
    times = list[float]()
    while benchmark and len(times) < (
        _MAX_CALLS if sum(times) < _BENCHMARK_SECONDS else _MIN_CALLS
    ):
        engine.reset()
        start = time.perf_counter()
        engine.run(*call)
        times.append(time.perf_counter() - start)
    if times:
        median, best = statistics.median(times) * 1e3, min(times) * 1e3
        print(f"{len(times)} calls: median {median:.3f} ms, best {best:.3f} ms")
    return 0


def _require_one_each(flag: str, paths: Sequence[Path], slots: Sequence[Slot]) -> None:
    if len(paths) != len(slots):
        names = [slot["name"] for slot in slots]
        raise ArgumentError(
            f"there must be one {flag} for each of {names}, but there are {len(paths)}"
        )


def _read(path: Path, slot: Slot) -> Array:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ArgumentError(f"{path} is not a .npy file: {error}") from None
    # The .npy format has no bfloat16, and saves it as two raw bytes.
    is_raw = slot["dtype"] == "bfloat16" and array.dtype == np.dtype("V2")
    return array.view(arrays.dtype_named("bfloat16")) if is_raw else array
