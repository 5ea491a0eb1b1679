"""Another compiler runs a module's portable StableHLO. It needs the `xla` extra."""

import importlib.util

import numpy as np
import pytest
import torch

import pyxc
from tests.helpers import randint, randn, run_python
from tools import models

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the xla extra")

# In a process of its own, since XLA's threads and MLIR would stay in this one.
RUN = """
import json, pathlib, sys
import jax, numpy
from jax.extend.backend import get_backend
from pyxc.runtime.bindings import rt

jax.config.update("jax_enable_x64", True)
for folder in map(pathlib.Path, sys.argv[1:]):
    manifest = json.loads((folder / "manifest.json").read_text())
    entry, archive = manifest["entries"]["forward"], rt.ParameterIndex()
    archive.load(str(folder / manifest["weights"]))
    stored = dict(archive.items())
    weights = [
        numpy.frombuffer(stored[each["name"]].file_view, each["dtype"]).reshape(each["shape"])
        for each in entry["weights"]
    ]
    backend = get_backend("cpu")
    program = backend.compile_and_load((folder / entry["stablehlo"]).read_text(), backend.devices())
    inputs = [*weights, numpy.load(folder / "x.npy")]
    numpy.save(folder / "y.npy", program.execute(list(map(jax.device_put, inputs)))[0])
"""


@pytest.mark.slow
def test_xla_runs_a_transformer_and_a_cnn(tmp_path, one_build):
    torch.manual_seed(0)
    cases = {
        tmp_path / "gpt": (models.GPT(50, 16, width=32, heads=4, layers=2), randint(50, 2, 9)),
        tmp_path / "cnn": (models.cnn(channels=4, classes=5), randn(2, 3, 12, 12)),
    }
    for folder, (model, x) in cases.items():
        pyxc.export(model.eval(), (x,), folder)
        np.save(folder / "x.npy", x)
    run_python("-c", RUN, *cases)
    for folder, (model, x) in cases.items():
        for wanted in (model(x).detach().numpy(), pyxc.load(folder)(x)):
            np.testing.assert_allclose(np.load(folder / "y.npy"), wanted, atol=1e-5)
