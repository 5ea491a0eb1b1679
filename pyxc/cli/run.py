"""`pyxc run`."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyxc import versions
from pyxc.errors import ArgumentError, PyxcError
from pyxc.runtime.buffers import Array
from pyxc.runtime.modules import arrays, choosing, signatures
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.modules.engine import Engine
from pyxc.runtime.modules.module import default_entry
from pyxc.settings import TARGET_NAMES, config

_BENCHMARK_SECONDS = 2
_MIN_CALLS, _MAX_CALLS = 5, 10_000


class _Call(NamedTuple):
    name: str
    run: Callable[[], dict[str, Array]]
    reset: Callable[[], None] = lambda: None


def run(
    module: Path,
    inputs: Sequence[Path],
    outputs: Sequence[Path],
    entry: str | None,
    target: str | None,
    seed: int | None,
    benchmark: bool,
) -> int:
    """Runs an exported module or a .pxir file on .npy files, one for each tensor, in order."""
    if module.suffix != ".pxir" or module.is_dir():
        call = _of_module(module, inputs, outputs, entry, target, seed)
    elif entry is None and seed is None:
        call = _of_graph(module, inputs, outputs, target or config.target)
    else:
        raise ArgumentError("a .pxir file takes neither --entry nor --seed")
    try:
        results = call.run()
    except (IndexError, RuntimeError) as error:
        raise PyxcError(f"{call.name} failed: {error}") from None
    for path, result in zip(outputs, results.values(), strict=False):
        with path.open("wb") as file:
            np.save(file, result)
    for key, result in {} if outputs else results.items():
        print(f"{key}: {result.dtype}{list(result.shape)}\n{result}")
    if benchmark:
        _benchmark(call)
    return 0


def _of_module(
    folder: Path,
    inputs: Sequence[Path],
    outputs: Sequence[Path],
    entry: str | None,
    target: str | None,
    seed: int | None,
) -> _Call:
    manifest = manifests.read(folder)
    name = entry or default_entry(list(manifest["entries"]))
    if name not in manifest["entries"]:
        raise ArgumentError(
            f"there is no entry point {name}; there are {list(manifest['entries'])}"
        )
    signature = manifest["entries"][name]
    taken = signatures.slots(signature["inputs"], "argument")
    _require_one_each("--input", inputs, [slot["name"] for slot in taken])
    if outputs:
        given = signatures.slots(signature["outputs"], "result")
        _require_one_each("--output", outputs, [slot["name"] for slot in given])
    leaves = {x["name"]: _read(path, x["dtype"]) for path, x in zip(inputs, taken, strict=True)}
    arguments = name, *signatures.checked(signature, leaves), signatures.seed_from(seed)
    engine = Engine(folder, manifest, choosing.choose(folder, manifest, target))
    return _Call(name, lambda: engine.run(*arguments), engine.reset)


def _of_graph(file: Path, inputs: Sequence[Path], outputs: Sequence[Path], target: str) -> _Call:
    if complaint := versions.complaint("iree-base-compiler"):
        raise PyxcError(complaint)
    from pyxc.compiler.program import Program, compile_graph
    from pyxc.ir.text import parse
    from pyxc.ir.types import bind_symbols
    from pyxc.lower import pipeline
    from pyxc.opt.files import read_text

    if target not in TARGET_NAMES:
        raise ArgumentError(f"--target must be one of {list(TARGET_NAMES)}, not {target!r}")
    graph = parse(read_text(str(file)))
    types = graph.input_types
    _require_one_each("--input", inputs, list(map(str, types)))
    if outputs:
        _require_one_each("--output", outputs, list(map(str, graph.output_types)))
    given = [_read(path, each.dtype.numpy_name) for path, each in zip(inputs, types, strict=True)]
    for path, array, type_ in zip(inputs, given, types, strict=True):
        if array.dtype != type_.dtype.numpy:
            raise ArgumentError(f"{path} must hold {type_.dtype.numpy_name}, not {array.dtype}")
    bind_symbols(types, [each.shape for each in given])
    buffers = dict(enumerate(map(arrays.copy_of, given)))
    parameters = [buffers.pop(position) for position in sorted(graph.parameters)]
    runner = Program(compile_graph(pipeline.optimize(graph), target)).bind(parameters)

    def call() -> dict[str, Array]:
        results, error = runner(list(buffers.values()))
        if error:
            raise error
        # A buffer's memory is reused when it dies.
        return {f"result[{at}]": each.array.copy() for at, each in enumerate(results)}

    return _Call(str(file), call)


def _benchmark(call: _Call) -> None:
    times = list[float]()
    while len(times) < (_MAX_CALLS if sum(times) < _BENCHMARK_SECONDS else _MIN_CALLS):
        call.reset()
        start = time.perf_counter()
        call.run()
        times.append(time.perf_counter() - start)
    median, best = statistics.median(times) * 1e3, min(times) * 1e3
    print(f"{len(times)} calls: median {median:.3f} ms, best {best:.3f} ms")


def _require_one_each(flag: str, paths: Sequence[Path], names: list[str]) -> None:
    if len(paths) != len(names):
        raise ArgumentError(
            f"there must be one {flag} for each of {names}, but there are {len(paths)}"
        )


def _read(path: Path, dtype: str) -> Array:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ArgumentError(f"{path} is not a .npy file: {error}") from None
    # The .npy format has no bfloat16, and saves it as two raw bytes.
    is_raw = dtype == "bfloat16" and array.dtype == np.dtype("V2")
    return array.view(arrays.dtype_named("bfloat16")) if is_raw else array
