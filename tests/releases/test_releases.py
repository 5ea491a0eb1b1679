"""What an earlier release offered still exists, and what it wrote still means the same.

`record.py` made each folder here.
"""

import platform
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as pytree

import pyxc
from pyxc import cli
from pyxc.compiler.program import Program
from pyxc.ir.evaluator import evaluate
from pyxc.ir.text import parse, to_text
from pyxc.lower import pipeline
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.modules import manifest as manifests
from tests.helpers import as_tensors, assert_same
from tests.opt.commands import pyxc_opt
from tests.releases import record, surface
from tools.bundles import CModel

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/surface.txt"))
STAGES = ["aten", *record.STAGES]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return torch.load(release / "expected.pt")


def test_the_first_release_is_stored():
    assert "0.1.0" in [each.name for each in RELEASES]


def test_names_settings_counters_flags_and_ops_are_kept(release):
    promised = (release / "surface.txt").read_text().splitlines()
    assert sorted(set(promised) - surface.facts()) == []


@pytest.mark.parametrize("stage", STAGES)
def test_an_ir_file_keeps_its_meaning(release, expected, stage):
    inputs, outputs = expected["ir"].values()
    path = release / f"{stage}.pxir"
    status, optimized, errors = pyxc_opt(str(path), "-O")
    assert (status, errors) == (0, "")
    stored = parse(path.read_text())
    assert to_text(parse(to_text(stored))) == to_text(stored)
    for graph in (pipeline.lower_aten(stored), parse(optimized)):
        results = evaluate(graph, [each.numpy() for each in inputs])
        # A target's form has one more, for its checks.
        assert_same(as_tensors(list(results[: len(outputs)])), outputs)


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_an_ir_file_compiles(release, expected, stage):
    inputs, outputs = expected["ir"].values()
    program = Program(pipeline.optimize(parse((release / f"{stage}.pxir").read_text())), "cpu")
    results, error = program.bind()([Buffer.copy_of(each.numpy()) for each in inputs])
    assert error is None
    assert_same([as_tensors(each.array) for each in results[: len(outputs)]], outputs)


def assert_module_works(folder, calls):
    module = pyxc.load(folder)
    for _ in range(2):
        for rows, scale, results in calls:
            torch.testing.assert_close(as_tensors(module(rows, scale=scale)), results)
        with pytest.raises(IndexError):
            module(rows + 5, scale=scale)
        assert_same(as_tensors(module.state()["total"]), results["total"])
        module.reset()


def test_a_module_runs_as_it_was_stored(release, expected):
    if platform.machine() != "x86_64":
        pytest.skip("it holds programs for x86-64")
    assert_module_works(release / "module.pyxc", expected["module"])
    assert cli.main(["inspect", str(release / "module.pyxc")]) == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_a_module_can_be_bundled(release, tmp_path):
    bundle, module = (
        CModel.of(release / "module.pyxc", tmp_path),
        pyxc.load(release / "module.pyxc"),
    )
    for rows, scale, _ in torch.load(release / "expected.pt")["module"]:
        wanted = pytree.tree_leaves(as_tensors(module(rows, scale=scale)))
        got = bundle.call("forward", rows.numpy(), scale.numpy())
        torch.testing.assert_close(as_tensors(got), wanted)


def test_a_module_can_be_rebuilt(release, expected, tmp_path):
    folder = shutil.copytree(release / "module.pyxc", tmp_path / "module.pyxc")
    assert cli.main(["rebuild", str(folder), "--target", "cpu"]) == 0
    assert manifests.read(folder)["version"] == manifests.read(release / "module.pyxc")["version"]
    assert_module_works(folder, expected["module"])


def test_training_resumes_from_a_checkpoint(release, expected, dev):
    saved, (model, optimizer) = torch.load(release / "checkpoint.pt"), record.network()
    assert saved["model"]["weight"].device == dev
    model.to(dev).load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    record.step(model, optimizer)
    assert_same([*model.state_dict().values()], [*expected["checkpoint"]["trained"].values()])


def test_a_seed_and_a_saved_random_state_give_the_same_draws(release, expected, dev):
    torch.pyxc.set_rng_state(torch.load(release / "checkpoint.pt")["random"])
    assert_same(record.draws(), expected["checkpoint"]["resumed"])
    torch.manual_seed(7)
    assert_same(record.draws(), expected["checkpoint"]["seeded"])
