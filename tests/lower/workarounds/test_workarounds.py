"""Each workaround is needed: its graph in `graphs/` goes wrong without it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pyxc.lower import targets
from pyxc.opt import registry
from pyxc.runtime.gpus import cards, vulkan
from tests.helpers import ROOT
from tests.lower.workarounds import ablation

GRAPHS = sorted(Path(__file__).with_name("graphs").glob("*.pxir"))


def graphs_for(target):
    chosen = [each for each in GRAPHS if ablation.directives(each, "TARGET") == [target]]
    return pytest.mark.parametrize("path", chosen, ids=lambda path: path.stem)


def assert_needed(path):
    # Without the workaround, the program may well be invalid.
    variables = {name: each for name, each in os.environ.items() if name != "VK_INSTANCE_LAYERS"}
    command = [sys.executable, "-m", "tests.lower.workarounds.ablation", path]
    done = subprocess.run(
        command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.stdout == "right with it\n", done.stderr


def test_every_target_rewrite_has_a_test():
    """Those that only give a graph a faster or a simpler form have a FileCheck file."""
    lists = (targets.PORTABLE, targets.PLAIN, *targets.KERNELS.values())
    used = {each for legalize, finish in lists for each in legalize + finish}
    rewrites = used.intersection(registry.groups()["Target rewrites"])
    tested = {each.stem.partition("-")[0] for each in GRAPHS}
    tested |= {p.stem.replace("-", "_") for p in (ROOT / "tests/filecheck/targets").glob("*.pxir")}
    assert {each.__name__ for each in rewrites} == tested


@pytest.mark.parametrize("target", targets.KERNELS)
def test_few_workarounds_are_left_beside_our_own_kernels(target):
    used = targets.KERNELS[target].legalize + targets.KERNELS[target].finish
    workarounds = [each.__name__ for each in used if ".workarounds." in each.__module__]
    assert workarounds == ["isolate_region_results", "keep_out_of_loading"]


@pytest.mark.slow
@graphs_for("stablehlo")
def test_plain_stablehlo_needs(path):
    assert_needed(path)


@pytest.mark.slow
def test_our_own_kernels_have_none_of_the_faults_of_plain_stablehlo():
    for path in GRAPHS:
        if path.stem.startswith(("isolate_ops", "copy_before_writes", "guard_indices")):
            ablation.assert_agrees(path, "cpu", seed=0)


@pytest.mark.slow
@graphs_for("cpu")
def test_the_cpu_needs(path):
    assert_needed(path)


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["vulkan"], indirect=True)
@graphs_for("vulkan")
def test_vulkan_needs(path, gpu):
    if not cards.chosen(vulkan.API).card.caveat:
        pytest.skip("some of these faults are the software driver's own")
    assert_needed(path)
