"""What is particular to a bundle in C: its files, its build, its pool and its `run`."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import pyxc
from pyxc import cli
from pyxc.runtime import processors
from tests.helpers import ROOT, run_python
from tools.bundles import CModel, Failure, make

X = np.random.default_rng(0).standard_normal((300, 64)).astype(np.float32)
on_x86 = pytest.mark.skipif(processors.architecture() != "x86_64", reason="it emulates from x86-64")


class Awkward(nn.Module):
    """Its names are C's, or the API's."""

    def forward(self, int, error, **named):
        return {"*/ ??/ é": int + error + named["size_t"]}


def bundle(module, folder, *flags):
    return cli.main(["bundle", str(module), "--for", "c", "-o", str(folder), *flags])


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def module(tmp_path_factory, one_build):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 8), nn.Softmax(1))
    folder, shapes = tmp_path_factory.mktemp("module"), ({0: Dim("rows")},)
    pyxc.export(model, (torch.ones(2, 64),), folder, dynamic_shapes=shapes, check=False)
    return folder


@pytest.fixture(scope="module")
def expected(module):
    return pyxc.load(module)(X)


@pytest.fixture(scope="module")
def built(module, needs, tmp_path_factory):
    """Bundled by a process that has no torch, and no program on its path."""
    needs("cc", "make")
    folder = tmp_path_factory.mktemp("bundle")
    command = ["bundle", str(module), "--for", "c", "-o", str(folder)]
    script = (
        f"import sys; sys.modules['torch'] = None; from pyxc import cli; exit(cli.main({command}))"
    )
    run_python("-c", script, PATH="")
    make(folder, "CFLAGS=-O1 -Wall -Wextra -Wconversion -Wshadow -pedantic -Werror")
    np.save(folder / "x.npy", X)
    return folder


def test_run_reads_and_writes_npy_files(built, expected, tmp_path):
    np.save(tmp_path / "columns.npy", np.asfortranarray(X))
    with (tmp_path / "version2.npy").open("wb") as file:
        np.lib.format.write_array(file, X, version=(2, 0))
    for file in (built / "x.npy", "columns.npy", "version2.npy"):
        done = run(built / "run", "--input", file, "--output", "y.npy", cwd=tmp_path)
        assert done.stdout == "result: float32[300, 8]\n", done
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, 1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (X.astype(np.float64), r"must be float32 \(<f4\), but bad.npy holds <f8"),
        (X.astype(">f4"), "holds >f4"),
        (X[0], "must have 2 axes"),
        (X[:, :3], r"must be float32\[rows, 64\]"),
        (b"text", "not a .npy file"),
        (slice(0, 200), "cut short"),
        (slice(0, 40), "not a .npy file"),
    ],
)
def test_run_refuses_a_bad_file(built, tmp_path, content, message):
    if isinstance(content, slice):
        content = (built / "x.npy").read_bytes()[content]
    path = tmp_path / "bad.npy"
    path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    done = run(built / "run", "--input", "bad.npy", cwd=tmp_path)
    assert done.returncode == 1
    assert re.search(message, done.stderr)


def test_damaged_weights_are_refused(built, tmp_path):
    whole = (built / "model.weights").read_bytes()
    swapped = whole[:64] + whole[68:72] + whole[64:68] + whole[72:]
    for content, message in (whole[:-1], "bytes, not"), (b"", "0 bytes"), (swapped, "checksum"):
        (tmp_path / "w").write_bytes(content)
        assert (
            message
            in run(built / "run", "--input", built / "x.npy", "--weights", "w", cwd=tmp_path).stderr
        )


def test_every_number_of_threads_gives_the_same_bits(built):
    models = [CModel(built, threads=count) for count in (1, 2, 5)]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda each: each.call("forward", X)[0].tobytes(), models * 20)
        assert len(set(results)) == 1
    for each in models:
        each.close()
    with pytest.raises(Failure, match="threads must be 0 to"):
        CModel(built, threads=-1)


def test_the_library_has_no_globals_and_needs_only_the_c_library(built, needs):
    needs("nm", "readelf")
    sections = run("readelf", "--wide", "--sections", "libmodel.a", cwd=built).stdout
    sizes = re.findall(r"\.(?:bss|tbss|tdata|data)(?!\.rel\.ro)\S* +\w+ +\w+ \w+ (\w+)", sections)
    assert {int(each, 16) for each in sizes} == {0}
    symbols = run("nm", "--extern-only", "--defined-only", "libmodel.a", cwd=built).stdout
    assert {each.split("_")[0] for each in re.findall(r" \w (\w+)", symbols)} == {"model"}
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", "libmodel.so", cwd=built).stdout)
    assert set(needed) <= {"libc", "libm", "libpthread"}


def test_two_models_link_into_one_program(built, needs, tmp_path, one_build):
    needs("c++")
    ones = torch.ones(2)
    names = dict.fromkeys(["load", "load_shapes"], (ones, ones))
    kwargs = {name: {"size_t": ones} for name in names}
    pyxc.export(dict.fromkeys(names, Awkward()), names, tmp_path / "module", kwargs=kwargs)
    assert bundle(tmp_path / "module", tmp_path, "--name", "other") == 0
    make(tmp_path, "libother.a", "CFLAGS=-Wall -Wextra -pedantic -Werror")
    shutil.copy(ROOT / "tests/bundle/two_models.cpp", tmp_path)
    flags = "-Wall", "-Werror", f"-I{built}", built / "libmodel.a", "libother.a", "-pthread"
    done = run("c++", "two_models.cpp", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert run("./a.out", built / "model.weights", cwd=tmp_path).stdout.splitlines() == [
        "0 ",
        "1.00 3 6",
        "1 forward(): result has 8 elements, and room for 7",
        "1 forward(): input is a null pointer",
        "1 forward(): rows must be at least 1; got input [-1, 64]",
        "1 forward(): the sizes are too large; got input [4611686018427387904, 64]",
        "1 there are no sse kernels",
    ]


@on_x86
@pytest.mark.parametrize(("cpu", "refused"), [("Nehalem", "avx2"), ("Haswell", "avx512")])
def test_an_older_processor_gets_its_own_kernels(built, expected, needs, tmp_path, cpu, refused):
    needs("qemu-x86_64")
    command = "qemu-x86_64", "-cpu", cpu, built / "run", "--input", built / "x.npy"
    run(*command, "--output", "y.npy", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, 1e-5)
    assert f"cannot run the {refused}" in run(*command, "--kernels", refused, cwd=tmp_path).stderr


@on_x86
def test_a_cross_build_runs_on_aarch64(module, built, expected, needs, tmp_path):
    needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
    assert bundle(module, tmp_path, "--target", "cpu-aarch64") == 0
    assert "This bundle is for Linux on aarch64" in run("make", cwd=tmp_path).stderr
    make(tmp_path, "run", "CC=aarch64-linux-gnu-gcc", "CFLAGS=-Wall -Werror", "LDFLAGS=-static")
    run("qemu-aarch64", "./run", "--input", built / "x.npy", "--output", "y.npy", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, 1e-5)


def test_a_bundle_replaces_only_its_own_files(module, tmp_path, capsys):
    (tmp_path / "Makefile").write_text("mine")
    assert bundle(module, tmp_path) == 1
    assert "Makefile is not a bundle's file" in capsys.readouterr().err
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]
    (tmp_path / "Makefile").rename(tmp_path / "notes")
    assert [bundle(module, tmp_path), bundle(module, tmp_path)] == [0, 0]
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--name", "my-model"], "--name must be"), (["--target", "vulkan"], "runs on a CPU")],
)
def test_a_bad_flag_is_refused(module, tmp_path, capsys, flags, message):
    assert bundle(module, tmp_path / "bundle", *flags) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "bundle").exists()
