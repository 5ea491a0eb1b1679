import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

import pyxc
from pyxc.capture.fx.exporting import lower
from pyxc.capture.fx.exporting.tensors import array_of, tensor_of
from pyxc.runtime.buffers import Buffer

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
NAN, INF = float("nan"), float("inf")
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 3e-5, torch.float64: 1e-10}


def randn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def randint(high, *shape, seed=0):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def count(name):
    return pyxc.metrics.counters().get(name, 0)


def moved(tree, device):
    return tree_map_only(torch.Tensor, lambda t: t.detach().to(device, copy=True), tree)


def assert_same(got, want, label=""):
    """Equal shapes and dtypes, and values to the dtype's rounding."""
    if isinstance(want, tuple | list):
        for got_part, want_part in zip(got, want, strict=True):
            assert_same(got_part, want_part, label)
    elif isinstance(want, torch.Tensor):
        tolerance = TOLERANCES.get(want.real.dtype, 0)
        torch.testing.assert_close(
            got.detach().cpu(),
            want.detach(),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg=lambda message: f"{label}: {message}",
        )
    else:
        assert got == want, label


def assert_matches_cpu(program, device):
    """`program` maps a device to results."""
    assert_same(program(device), program(CPU))


def run_python(*arguments, **variables):
    """What a new interpreter prints. It must exit cleanly."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_tensors(arrays):
    return tree_map_only(np.ndarray, tensor_of, arrays)


def lowered_export(model, *args, dynamic_shapes=None):
    """The graph that an export would compile, and its weights as buffers."""
    points, store = lower(model, args, shapes=dynamic_shapes)
    weights = (store.by_name[each["name"]].tensor for each in points["forward"].entry["weights"])
    return points["forward"].graph, [Buffer.copy_of(array_of(each)) for each in weights]
