"""The `pyxc` command."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import pyxc
from pyxc import versions
from pyxc.cli import main
from pyxc.runtime import cache
from tests.helpers import randn, run_python


@pytest.mark.slow
def test_the_doctor_compiles_and_runs():
    output = run_python("-m", "pyxc.cli", "doctor")
    assert all(line.startswith("ok") for line in output.splitlines())
    assert re.search(r"torch +2\.(.|\n)*target cpu(.|\n)*matches PyTorch", output)


def test_the_doctor_names_each_fault(monkeypatch, capsys, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PYXC_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("PYXC_EXPLAIN", "yes")
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert re.search(r"FAILED settings +PYXC_EXPLAIN must be 0 or 1, not 'yes'", output)
    assert re.search(r"FAILED cache .*Not a directory", output)


def test_an_unsupported_release_says_what_is_accepted(monkeypatch):
    installed = versions.installed
    monkeypatch.setattr(versions, "installed", lambda p: "2.1.0" if p == "torch" else installed(p))
    versions.require_accepted.cache_clear()
    with pytest.raises(
        pyxc.PyxcError, match=r"torch 2.11 or 2.12 or 2.13 or 2.14, but 2.1.0 is installed"
    ):
        pyxc.device()


def test_clearing_the_cache_spares_other_files(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PYXC_CACHE_DIR", str(tmp_path))
    cache.store("key", bytes(2**20))
    (tmp_path / "programs" / "mine.txt").touch()
    assert [main(["cache", action]) for action in ("info", "clear", "info")] == [0, 0, 0]
    assert re.findall(r"Holds: +(.*)", capsys.readouterr().out) == [
        "1 file, 1.0 MB",
        "0 files, 0.0 MB",
    ]
    assert (tmp_path / "programs" / "mine.txt").exists()


@pytest.mark.slow
def test_a_profile_lists_the_kernels_that_run_at_each_call(compiled, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path))
    layer = torch.nn.Linear(64, 96).to(compiled)
    with torch.no_grad():
        layer(torch.ones(32, 64).to(compiled)).relu().cpu()
    (saved,) = tmp_path.glob("*/1.optimized.pxir")
    assert main(["profile", str(saved)]) == 0
    _, product, total = capsys.readouterr().out.splitlines()
    kernel = r"matmul_32x64x96_[0-9a-f]{16}"
    assert re.fullmatch(rf"100.0% +[\d.]+ +1 +\d+ +{kernel} +\S*test_cli.py:\d+", product)
    assert total.endswith("in all")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "cannot read"),
        ("graph(", "expected"),
        ("graph(%x: f32[n]) { return %x }", "symbolic"),
    ],
)
def test_a_profile_of_a_bad_file_says_why(text, complaint, capsys, tmp_path):
    if text:
        (tmp_path / "step.pxir").write_text(text)
    assert main(["profile", str(tmp_path / "step.pxir")]) == 1
    assert complaint in capsys.readouterr().err


GRAPH = """
graph(%x: f32[n, 4], parameter %w: f32[4, 3]) {
  %y = matmul %x, %w
  %sums = reduce_sum %y, axes=[0, 1]
  %is_number = equal %sums, %sums
  check %is_number, error="RuntimeError", message="it is NaN"
  return %y
}
"""


def test_running_an_ir_file(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "step.pxir").write_text(GRAPH)
    x, w = randn(5, 4).numpy(), randn(4, 3, seed=1).numpy()

    def run(x, *flags):
        np.save("x.npy", x), np.save("w.npy", w)
        status = main(["run", "step.pxir", "--input", "x.npy", "--input", "w.npy", *flags])
        return status, capsys.readouterr().err

    assert run(x, "--output", "y.npy") == (0, "")
    np.testing.assert_allclose(np.load("y.npy"), x @ w, atol=1e-5)
    for message, arguments in {
        "step.pxir failed: it is NaN": (x * np.nan,),
        "x.npy must hold float32, not float64": (x.astype(float),),
        "input 0 must be f32[n, 4]": (x.T,),
        "one --input for each of ['f32[n, 4]', 'f32[4, 3]']": (x, "--input", "x.npy"),
        "neither --entry nor --seed": (x, "--seed", "0"),
        "--target must be one of": (x, "--target", "tpu"),
    }.items():
        status, errors = run(*arguments)
        assert (status, message in errors) == (1, True), errors


@pytest.mark.parametrize("command", ["pyxc.cli cache info", "pyxc.opt --list-passes"])
def test_a_reader_that_has_gone_is_no_error_to_print(command):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        arguments = [sys.executable, "-m", *command.split()]
        done = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize("command", ["pyxc.cli", "pyxc.opt"])
def test_each_command_prints_the_version(command):
    assert run_python("-m", command, "--version").split()[1] == versions.installed("pyxc")


SLIM = """
import sys
from pyxc import cli, versions

sys.modules.update(dict.fromkeys(["torch", "iree.compiler", "platformdirs", "psutil", "filelock"]))
installed = versions.installed
absent = ("torch", "iree-base-compiler")
versions.installed = lambda name: None if name in absent else installed(name)
print(cli.main(["doctor"]), cli.main(["cache", "info"]))
"""


def test_a_slim_install_is_healthy_and_has_no_cache(monkeypatch):
    monkeypatch.delenv("PYXC_CACHE_DIR")
    done = subprocess.run([sys.executable, "-c", SLIM], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("compiles nothing\n0 1\n")
    assert done.stderr.endswith("no compile cache\n")
