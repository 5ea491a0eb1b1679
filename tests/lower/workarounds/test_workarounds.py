"""Each workaround is needed: its graph in `workarounds/` goes wrong without it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pyxc.compiler import emission
from pyxc.ir.text import parse
from pyxc.lower.targets import PORTABLE, REWRITES
from pyxc.opt import registry
from pyxc.runtime.gpus import cards, vulkan
from tests.helpers import ROOT, count
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.lower.workarounds import ablation

GRAPHS = sorted(Path(__file__).with_name("workarounds").glob("*.pxir"))


def graphs_for(target):
    chosen = [each for each in GRAPHS if ablation.directives(each, "TARGET") == [target]]
    return pytest.mark.parametrize("path", chosen, ids=lambda path: path.stem)


def assert_needed(path, target):
    # Without the workaround, the program may well be invalid.
    variables = {name: each for name, each in os.environ.items() if name != "VK_INSTANCE_LAYERS"}
    command = [sys.executable, "-m", "tests.lower.workarounds.ablation", path, target]
    done = subprocess.run(
        command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.stdout == "right with it\n", done.stderr


def test_every_target_rewrite_has_a_test():
    """Those that only give a graph a faster or a simpler form have a FileCheck file."""
    used = {*PORTABLE, *(each for forms, fusion, _ in REWRITES.values() for each in forms + fusion)}
    rewrites = used.intersection(registry.groups()["Target rewrites"])
    files = [*GRAPHS, *(ROOT / "tests/filecheck/targets").glob("*.pxir")]
    assert {each.__name__ for each in rewrites} == {each.stem.replace("-", "_") for each in files}


@pytest.mark.slow
@graphs_for("cpu")
def test_the_cpu_needs(path):
    assert_needed(path, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["vulkan"], indirect=True)
@graphs_for("vulkan")
def test_vulkan_needs(path, gpu):
    if not cards.chosen(vulkan.API).card.caveat:
        pytest.skip("some of these faults are the software driver's own")
    assert_needed(path, gpu)


@pytest.mark.slow
@graphs_for("cuda")
def test_cuda_needs(path, standin):
    assert_needed(path, "cuda")


@pytest.mark.parametrize("gpu", ["vulkan"], indirect=True)
def test_the_last_resort_compiles_what_a_gpu_refuses(gpu, monkeypatch):
    path = GRAPHS[0].with_name("isolate_loop_nests.pxir")
    monkeypatch.setitem(REWRITES, gpu, ablation.without(path.stem, gpu))
    monkeypatch.setattr(emission, "iree_stablehlo", emission.emit_here)
    graph, retries = parse(path.read_text()), count("compile_retries")
    inputs = list(ablation.inputs_of(path, graph))
    assert_agree(compiled(graph, inputs, gpu), evaluated(graph, inputs))
    assert count("compile_retries") == retries + 1
