"""The two example apps, on tiny models with random weights, and the slim install."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import pyxc
from examples.generation import app as generate
from examples.generation import export as export_writer
from examples.search import app as search
from examples.search import export as export_encoder
from tests.models import apps


@pytest.fixture
def slim(pytestconfig, tmp_path):
    """Runs the slim install's Python, isolated from this checkout."""
    if not (python := pytestconfig.getoption("slim_python")):
        return None

    def run(*arguments):
        command = [Path(python).absolute(), "-I", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def lines_of(slim, capsys):
    """What an app prints, in the slim install if there is one."""

    def run(app, *arguments):
        if slim is None:
            app.main(*map(str, arguments))
            return capsys.readouterr().out.splitlines()
        done = slim(app.__file__, *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.slow
def test_search(tmp_path, one_build, lines_of):
    apps.save_encoder(tmp_path)
    export_encoder.main(str(tmp_path / "module"), str(tmp_path))
    (tmp_path / "notes.txt").write_text("cats sleep all day\n\na compiler runs\nfast\n")
    best, second, _ = lines_of(
        search, tmp_path / "module", tmp_path / "notes.txt", "a compiler runs"
    )
    assert best == "1.00  a compiler runs"
    assert second < "1.00"


@pytest.mark.slow
def test_generation(tmp_path, one_build, lines_of):
    (model, words), prompts = apps.save_writer(tmp_path), ["cats sleep all", "compiler"]
    export_writer.main(str(tmp_path / "module"), str(tmp_path))
    lines = lines_of(generate, tmp_path / "module", *prompts)
    for prompt, line in zip(prompts, lines, strict=True):
        ids = words.encode(prompt).ids
        ids += apps.continuation(model, ids, generate.NEW_TOKENS)
        assert len(set(ids)) > 3
        assert line == repr(words.decode(ids))


def test_each_command_in_the_slim_install(slim, tmp_path, one_build):
    if slim is None:
        pytest.skip("`make test-slim` runs it")
    for absent in ("torch", "iree.compiler", "psutil", "platformdirs"):
        assert "ModuleNotFoundError" in slim("-c", f"import {absent}").stderr
    pyxc.export(torch.neg, (torch.ones(2),), tmp_path / "module")
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    (graph,) = (tmp_path / "module").glob("*.pxir")
    for arguments, printed in {
        "--version": pyxc.__version__,
        "doctor": "slim: it runs exported modules",
        "inspect module": "runs here",
        "run module --input x.npy": "[-1. -2.]",
    }.items():
        done = slim("-m", "pyxc.cli", *arguments.split())
        assert (done.returncode, printed in done.stdout) == (0, True), done
    for arguments, reason in {
        ("cache", "info"): "no compile cache",
        ("cache", "clear"): "no compile cache",
        ("rebuild", "module"): "pip install 'iree-base-compiler",
        ("run", graph): "pip install 'iree-base-compiler",
        ("profile", graph): "pip install 'iree-base-compiler",
        ("tune", graph): "pip install 'iree-base-compiler",
    }.items():
        done = slim("-m", "pyxc.cli", *arguments)
        assert (done.returncode, reason in done.stderr) == (1, True), done
        assert done.stderr.startswith("pyxc: error:")
