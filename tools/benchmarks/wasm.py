"""Times MiniLM's WebAssembly bundle against onnxruntime-web, and gives the download of each.

    python -m tools.benchmarks.wasm [--rounds N] [--model NAME]

It needs Node, npm and Chromium, and downloads the model and onnxruntime-web.
"""

import gzip
import json
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from examples.search import export
from pyxc.bundle import write_bundle
from tools import benchmark_options, browsers
from tools.benchmarks.report import print_table

PEER = "onnxruntime-web@1.31.1"
SHAPES = [(1, 8), (1, 32), (1, 128), (8, 64)]
_PEER_FOLDER = "node_modules/onnxruntime-web/dist"
_CODE = {
    "pyxc": ["model.mjs", "model.wasm"],
    PEER: [
        f"{_PEER_FOLDER}/ort.wasm.bundle.min.mjs",
        f"{_PEER_FOLDER}/ort-wasm-simd-threaded.wasm",
    ],
}
_WEIGHTS = {"pyxc": "model.weights", PEER: "model.onnx"}


def prepare(folder: Path, model: str) -> None:
    export.main(str(folder / "module"), model)
    write_bundle(folder / "module", "wasm", folder)
    example = tuple(torch.ones(2, 5, dtype=torch.int64) for _ in range(2))
    sizes = {0: "batch", 1: "length"}
    exported = torch.onnx.export(
        export.Encoder(model).eval(), example, dynamic_shapes=(sizes, sizes), verbose=False
    )
    exported.save(folder / "model.onnx", external_data=False)
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, PEER], check=True)
    shutil.copy(Path(__file__).with_suffix(".mjs"), folder)


def measure(folder: Path, rounds: int) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Each engine's name and version, and its times for each shape."""
    call = f'(await import("./wasm.mjs")).measure(ONNX, {json.dumps(SHAPES)}, {rounds})'
    onnx = '(await import("node:fs")).readFileSync("model.onnx")'
    script = f"console.log(JSON.stringify([process.version, await {call.replace('ONNX', onnx)}]))"
    command = ["node", "--input-type=module", "--eval", script]
    version, rows = json.loads(subprocess.check_output(command, cwd=folder))
    yield f"Node {version[1:].split('.')[0]}", rows
    with browsers.page_of(folder) as page:
        rows = page.evaluate(f"async () => {call.replace('ONNX', repr('model.onnx'))}")
        yield f"Chromium {page.context.browser.version.split('.')[0]}", rows


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        prepare(folder := Path(temporary), options.model)
        engines = dict(measure(folder, options.rounds))
        downloads = [_download(folder, side) for side in _CODE]
    for first, second in zip(*engines.values(), strict=True):
        if first["result"] != second["result"]:
            raise SystemExit("Node and Chromium give different results")
        np.testing.assert_allclose(first["result"], first["expected"], atol=1e-5)
    rows = [
        [f"{batch}x{length}", *(_cell(each[at]) for each in engines.values())]
        for at, (batch, length) in enumerate(SHAPES)
    ]
    print_table(["Tokens", *engines], rows)
    print_table(["Download", "Code", "Code, with gzip", "Weights"], downloads)


def _cell(row: dict[str, Any]) -> str:
    ratio = statistics.median(np.divide(row["ort"], row["pyxc"]))
    return f"{ratio:.2f} ({statistics.median(row['pyxc']):.1f} ms)"


def _download(folder: Path, side: str) -> list[str]:
    code = [(folder / name).read_bytes() for name in _CODE[side]]
    sizes = sum(map(len, code)), sum(len(gzip.compress(each)) for each in code)
    weights = (folder / _WEIGHTS[side]).stat().st_size
    return [side, *(f"{each / 1e3:,.0f} KB" for each in sizes), f"{weights / 1e6:.1f} MB"]


if __name__ == "__main__":
    main()
