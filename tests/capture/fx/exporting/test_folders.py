"""The module on disk: writing it, damage to it, and other programs that read it."""

import gc
import json
import shlex
import shutil
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pyxc
from pyxc import cli
from pyxc.compiler import aot
from pyxc.errors import CompileError
from pyxc.runtime import processors, targets
from pyxc.runtime.binaries import bundled
from pyxc.runtime.modules import files, writing
from pyxc.runtime.modules import manifest as manifests
from tests.helpers import randn, run_python
from tools.checks.native_runs import run_natively

X = randn(3, 8).numpy()
HERE = targets.full_name("cpu")
OTHER = "cpu-aarch64" if HERE == "cpu-x86_64" else "cpu-x86_64"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    torch.manual_seed(0)
    folder, shared = tmp_path_factory.mktemp("original"), nn.Linear(8, 8)
    model = nn.Sequential(shared, nn.GELU(), shared, nn.Linear(8, 32))
    pyxc.export(model, (torch.tensor(X),), folder, dynamic_shapes=({0: torch.export.Dim("n")},))
    return folder, pyxc.load(folder)(X)


@pytest.fixture
def folder(original, tmp_path):
    return Path(shutil.copytree(original[0], tmp_path / "module.pyxc"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit(folder, change):
    manifest = manifests.read(folder)
    change(manifest)
    (folder / "manifest.json").write_text(manifests.to_text(manifest))


def command(capsys, *arguments):
    status = cli.main(list(map(str, arguments)))
    captured = capsys.readouterr()
    return status, captured.out + captured.err


def test_it_holds_standard_files_and_each_weight_once(folder):
    manifest = manifests.read(folder)
    assert {Path(name).suffix for name in manifest["files"]} == {".irpa", ".mlir", ".pxir", ".vmfb"}
    assert len(manifest["entries"]["forward"]["weights"]) == 4
    assert len({path.stat().st_mode for path in folder.glob("[!.]*")}) == 1


def test_state_that_starts_as_zeros_takes_no_room(tmp_path, one_build):
    first = {"zeros": torch.zeros(1 << 16), "signed": -torch.zeros(3), "ones": torch.ones(3)}
    held = {name: each.clone() for name, each in first.items()}

    def step(x):
        for each in held.values():
            each += x

    pyxc.export(step, (torch.tensor(1.0),), tmp_path)
    manifest, module = manifests.read(tmp_path), pyxc.load(tmp_path)
    assert manifest["version"] == 2
    assert manifest["files"][manifest["weights"]]["bytes"] < 1 << 14
    for _ in range(2):
        state = {name: each.tobytes() for name, each in module.state().items()}
        assert state == {f"held[{name!r}]": x.numpy().tobytes() for name, x in first.items()}
        module(np.float32(2))
        module.reset()


def test_loading_imports_nothing_heavy(folder):
    code = f"""
import sys, numpy, pyxc, pyxc.cli
pyxc.load({str(folder)!r})(numpy.ones((2, 8), "float32"))
print(*sys.modules)"""
    heavy = ("torch", "iree.compiler", "pyxc.ir", "ml_dtypes", "platformdirs", "filelock")
    assert [name for name in run_python("-c", code).split() if name.startswith(heavy)] == []


@pytest.mark.parametrize("pattern", ["manifest.json", "*.irpa", "*.vmfb"])
@pytest.mark.parametrize("harm", ["flip", "cut", "empty", "remove"])
def test_damage_is_an_error(folder, pattern, harm):
    for path in folder.glob(pattern):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes({"flip": data, "cut": path.read_bytes()[:-9]}.get(harm, b""))
        if harm == "remove":
            path.unlink()
    with pytest.raises(pyxc.PyxcError, match=r"is damaged|is missing|has no manifest"):
        pyxc.load(folder)


def test_a_newer_format_asks_for_a_newer_pyxc(folder):
    (folder / "manifest.json").write_text(json.dumps({"format": "pyxc-module", "version": 3}))
    with pytest.raises(pyxc.PyxcError, match=r"format version 3.*install a newer pyxc"):
        pyxc.load(folder)


def test_nothing_is_read_from_outside_the_folder(folder):
    name = manifests.read(folder)["weights"]
    (folder / name).rename(folder.parent / name)
    (folder / name).symlink_to(folder.parent / name)
    with pytest.raises(pyxc.PyxcError, match="link to a place outside"):
        pyxc.load(folder)
    edit(folder, lambda manifest: manifest.update(weights=f"../{name}"))
    with pytest.raises(pyxc.PyxcError, match="outside its folder"):
        pyxc.load(folder)


@pytest.mark.skipif(HERE != "cpu-x86_64", reason="only x86-64 has two builds")
def test_the_processor_chooses_the_build(folder, original, monkeypatch):
    assert processors.lacking(["sse4.2", "unheard-of"]) == ["unheard-of"]
    monkeypatch.setattr(processors, "lacking", lambda wanted: {"fma"} & set(wanted))
    module = pyxc.load(folder)
    assert "baseline" in repr(module)
    np.testing.assert_allclose(module(X), original[1], atol=1e-6)
    monkeypatch.setattr(processors, "lacking", lambda wanted: ["sse4.2"])
    with pytest.raises(pyxc.PyxcError, match=r"CPU features that this processor lacks \(sse4.2\)"):
        pyxc.load(folder)


def test_rebuilding_mends_what_the_runtime_cannot_load(folder, original, capsys):
    with writing.drafting(folder) as draft:
        manifest = manifests.read(folder)
        for build in manifest["programs"]:
            build.update(iree="1.0.0", file=draft.add("old", "vmfb", b"other bytecode" * 99))
        manifest["files"] |= draft.files
        draft.commit(manifest)
    with pytest.raises(pyxc.PyxcError, match=f"IREE 1.0.0.*run: pyxc rebuild {folder}"):
        pyxc.load(folder)
    with pytest.raises(pyxc.PyxcError, match=f"run: pyxc rebuild {folder} --target {OTHER}"):
        pyxc.load(folder, OTHER)
    without_torch = "import sys; sys.modules['torch'] = None; import pyxc.cli.__main__"
    assert OTHER in run_python("-c", without_torch, "rebuild", folder, "--target", OTHER)
    assert np.array_equal(pyxc.load(folder)(X), original[1])
    assert not list(folder.glob("old.*"))
    with pytest.raises(pyxc.PyxcError, match=r"is not for this .* processor"):
        pyxc.load(folder, OTHER)


def test_a_failed_export_leaves_the_last_one_whole(folder, monkeypatch):
    def fail(*_):
        raise CompileError("no")

    before = contents(folder)
    monkeypatch.setattr(aot, "compile_with_fallback", fail)
    with pytest.raises(CompileError):
        pyxc.export(nn.Linear(2, 2), (randn(2),), folder)
    assert contents(folder) == before


@pytest.mark.parametrize("is_new", [False, True])
def test_a_killed_writer_loses_nothing(folder, original, one_build, is_new):
    place = folder.with_name("new") if is_new else folder
    code = f"""
import os, pathlib, signal
from pyxc.runtime.modules import writing
with writing.drafting(pathlib.Path({str(place)!r})) as draft:
    draft.add("stray", "irpa", b"whole")
    draft.add("weights", "irpa", lambda path: (path.touch(), os.kill(os.getpid(), signal.SIGKILL)))
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    running = pyxc.load(folder)
    (folder / "tokenizer.json").write_text("mine")
    pyxc.export(torch.neg, (randn(2),), place)
    assert np.array_equal(running(X), original[1])
    assert pyxc.load(place)(X[0, :2]).tolist() == (-X[0, :2]).tolist()
    listed = {*manifests.read(place)["files"], "manifest.json", ".pyxc-lock"}
    assert set(contents(place)) - listed <= {"tokenizer.json"}
    assert (folder / "tokenizer.json").read_text() == "mine"


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", ""])
def test_what_is_not_a_module_is_never_overwritten(tmp_path, name):
    path = tmp_path / "place" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text('{"name": "an app"}')
    with pytest.raises(pyxc.PyxcError, match="so it is left as it is"):
        pyxc.export(torch.neg, (randn(2),), tmp_path / "place")
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]
    assert path.read_text() == '{"name": "an app"}'


def test_the_command_line(folder, original, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cli.run, "_MAX_CALLS", 20)
    x, y = tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(x, X)
    status, text = command(capsys, "run", folder, "--input", x, "--output", y, "--benchmark")
    assert (status, "calls: median" in text) == (0, True)
    assert np.array_equal(np.load(y), original[1])
    assert "one --input for each of ['input']" in command(capsys, "run", folder)[1]
    assert "not a .npy file" in command(capsys, "run", folder, "--input", __file__)[1]
    assert command(capsys, "inspect", tmp_path)[0] == 1
    status, text = command(capsys, "inspect", folder)
    assert (status, "takes input: float32[n, 8]" in text) == (0, True)
    tool, *flags = shlex.split(text.splitlines()[-1])
    assert b"1x32xf32" in subprocess.check_output([bundled(tool), *flags])


def test_a_dropped_modules_weights_are_unmapped_by_python_and_not_by_a_worker(folder, monkeypatch):
    mappings, mapped = [], files.mapped

    def noting(folder, manifest, name):
        memory = mapped(folder, manifest, name)
        if name == manifest["weights"]:
            mappings.append(weakref.ref(memory))
        return memory

    monkeypatch.setattr(files, "mapped", noting)
    kept = pyxc.load(folder)
    # With no call, IREE has let go of the weights by the time that the module is freed.
    pyxc.load(folder, threads=1)
    gc.collect()
    assert mappings[1]() is not None
    pyxc.load(folder)
    assert mappings[1]() is None
    assert np.array_equal(kept(X), pyxc.load(folder)(X))


def test_irees_own_tool_gives_the_same_numbers(folder, original):
    (result,) = run_natively([bundled("iree-run-module")], folder, HERE, [X])
    assert np.array_equal(result, original[1])


def test_a_module_of_format_1_loads(tmp_path):
    """Its `add` gives `x @ [[1, 2], [3, 4]]`, adds the rows to a total, and picks from that."""
    folder = Path(shutil.copytree(Path(__file__).with_name("version_1.pyxc"), tmp_path / "copy"))
    # As it was stored, for as long as IREE reads that, and then from its IR.
    for _ in range(2):
        try:
            module = pyxc.load(folder)
        except pyxc.PyxcError as error:
            assert "pyxc rebuild" in str(error)  # noqa: PT017
            aot.rebuild(folder, ["cpu"])
            module = pyxc.load(folder)
        results = module.add(np.float32([[1, 0], [1, 1]]), pick=np.int64([1]))
        assert (results["rows"].tolist(), results["picked"].tolist()) == ([[1, 2], [4, 6]], [18])
        with pytest.raises(IndexError):
            module.add(np.float32([[1, 0]]), pick=np.int64([2]))
        assert module.noisy(seed=1).tolist() == pytest.approx([5.70394367, 18.05771446])
        aot.rebuild(folder, ["cpu"])
