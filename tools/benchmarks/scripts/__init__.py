"""Ordinary PyTorch scripts, which `tools.benchmarks.whole_scripts` times whole.

    python -m tools.benchmarks.scripts.generation pyxc

Each takes `cpu` or `pyxc`, changes nothing but its device, and prints results that both sides must
agree on as one line of JSON.
"""

import ast
import json
import random
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

import torch

Results = dict[str, list[float]]


def run(main: Callable[[torch.device], Results]) -> None:
    random.seed(0)
    torch.manual_seed(0)
    if sys.argv[1] == "cpu":
        print(json.dumps({"results": main(torch.device("cpu")), "counters": {}}))
        return
    import pyxc

    print(json.dumps({"results": main(pyxc.device()), "counters": pyxc.metrics.counters()}))


def maybe_jit(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    if "--jit" not in sys.argv:
        return function
    import pyxc

    return pyxc.jit(function)


def paragraphs(count: int) -> list[str]:
    """English text that needs no download: docstrings from Python's standard library."""
    found: dict[str, None] = {}
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                parts = (ast.get_docstring(node) or "").split("\n\n")
                found |= {" ".join(each.split()): None for each in parts if 30 < len(each) < 300}
        if len(found) >= count:
            break
    return list(found)[:count]
