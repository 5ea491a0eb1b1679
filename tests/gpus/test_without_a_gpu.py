"""Choosing a card, and compiling for one, on any machine."""

import subprocess
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves

import pyxc
from pyxc.ir.text import parse
from pyxc.lower import machines, pipeline
from pyxc.runtime.gpus import cards, cuda, vulkan
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.modules import manifest as manifests
from pyxc.runtime.targets import TARGETS
from tests.helpers import lowered_export, moved, randn
from tests.lower.aten.cases import core, networks
from tests.models.training import TASKS
from tests.opt.commands import pyxc_opt
from tools import models

SQUARE = "graph(%x: f32[3]) {\n  %y = mul %x, %x\n  return %y\n}"


@pytest.mark.parametrize(
    ("capability", "name"),
    [(75, "sm_75"), (80, "sm_80"), (90, "sm_89"), (100, "sm_89"), (120, "sm_120")],
)
def test_a_card_gets_the_nearest_architecture_at_or_below_it(capability, name):
    variant = TARGETS["cuda"].variant_for(cuda.features_of(capability))
    source = pipeline.iree_stablehlo(parse(SQUARE), "cuda")
    assert f".target {name}".encode() in compile_module(source, TARGETS["cuda"], variant)


@pytest.mark.parametrize(
    ("subgroup", "threads", "machine"),
    [
        ("operations=0xbf minSubgroupSize=32", 1024, "vulkan-32"),
        ("operations=0xbf minSubgroupSize=8", 1024, "vulkan-8"),
        ("operations=0x0f minSubgroupSize=64", 1024, "vulkan"),
        ("operations=0xbf minSubgroupSize=16", 128, "vulkan"),
    ],
)
def test_a_vulkan_card_gets_a_machine_description_within_its_limits(subgroup, threads, machine):
    limits = vulkan._Limits(set(), 1 << 30, 32 << 10, threads)
    features = vulkan._machines({"subgroup": subgroup, "driver": "any"}, limits)
    assert TARGETS["vulkan"].variant_for(frozenset(features)).machine == machine
    assert set(vulkan.MACHINES) <= set(machines.MACHINES)


def test_the_user_chooses_among_cards():
    found = [
        cards.Card(*each)
        for each in [("llvmpipe", (), 0), ("Intel 620", (), 2), ("RTX 4090", (), 3)]
    ]
    assert [cards.pick(found, wanted) for wanted in (None, "1", "LLVM")] == [2, 1, 0]
    with pytest.raises(pyxc.PyxcError, match="PYXC_GPU is '3', but the devices are 0: llvmpipe; 1"):
        cards.pick(found, "3")


def test_ranks_share_the_best_cards_in_turn(monkeypatch):
    found = [cards.Card(*each) for each in [("Intel 620", (), 2), ("A", (), 3), ("B", (), 3)]]
    for rank, number in [("0", 1), ("1", 2), ("2", 1), ("", 1)]:
        monkeypatch.setenv("LOCAL_RANK", rank)
        assert (cards.pick(found, None), cards.pick(found, "Intel")) == (number, 0)


@pytest.mark.parametrize(
    ("target", "remedy"), [("vulkan", "libvulkan1"), ("cuda", "NVIDIA's driver")]
)
def test_a_missing_driver_says_what_to_install(target, remedy, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "/absent.json")
    monkeypatch.setenv("VK_DRIVER_FILES", "/absent.json")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = f"from pyxc.runtime.targets import TARGETS; TARGETS[{target!r}].local_variant()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "DeviceError" in done.stderr
    assert remedy in done.stderr


@pytest.mark.parametrize(
    ("target", "mark"), [("vulkan", b"vulkan-spirv"), ("cuda", b".target sm_80")]
)
def test_pyxc_opt_builds_for_a_gpu(target, mark, tmp_path):
    arguments = f"--target={target}", "--emit=vmfb", "-o", tmp_path / "out.vmfb"
    assert pyxc_opt(*arguments, stdin=SQUARE) == (0, "", "")
    assert mark in (tmp_path / "out.vmfb").read_bytes()


def test_pyxc_opt_gives_portable_stablehlo_for_a_gpu():
    status, output, _ = pyxc_opt("--target=cuda", "--emit=stablehlo", stdin=SQUARE)
    assert (status, "stablehlo.multiply" in output) == (0, True)


def test_pyxc_opt_refuses_the_machine_of_another_target():
    status, _, error = pyxc_opt("--target=cuda", "--machine=neon", stdin=SQUARE)
    assert (status, "neon is not a machine description for cuda" in error) == (2, True)


@pytest.mark.slow
def test_an_export_records_what_each_gpu_must_have(tmp_path, monkeypatch):
    def absent(api):
        raise pyxc.errors.DeviceError("there is no driver")

    monkeypatch.setattr(cards, "chosen", absent)
    x = randn(3, dtype=torch.float64)
    pyxc.export(torch.neg, (x,), tmp_path, targets=("cuda", "vulkan", "cpu-aarch64", "cpu-x86_64"))
    features = {each["variant"]: each["features"] for each in manifests.read(tmp_path)["programs"]}
    assert (features["sm_80"], features["spirv"][-1]) == (["sm_80"], "shaderFloat64")
    assert "on cpu" in repr(pyxc.load(tmp_path))
    with pytest.raises(pyxc.PyxcError, match="cannot run, since there is no driver"):
        pyxc.load(tmp_path, "cuda")


@pytest.mark.slow
def test_a_product_of_symbolic_sizes_compiles_for_cuda():
    sizes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("length")},)
    graph, _ = lowered_export(lambda x: x @ x.mT, randn(2, 3, 8), dynamic_shapes=sizes)
    source = pipeline.iree_stablehlo(graph, "cuda")
    assert b".entry" in compile_module(source, TARGETS["cuda"], TARGETS["cuda"].default_variant())


def ptx_for(*tensors):
    source = pipeline.iree_stablehlo(parse(pyxc.dump(*tensors)), "cuda")
    return compile_module(source, TARGETS["cuda"], TARGETS["cuda"].default_variant())


@pytest.mark.parametrize("task", ["cnn", "gpt"])
@pytest.mark.slow
def test_a_backward_pass_compiles_for_cuda(task, dev):
    make_model, make_batch = TASKS[task]
    model, (inputs, targets) = make_model().to(dev), moved(make_batch(0), dev)
    models.classification_loss(model(inputs), targets).backward()
    program = ptx_for(*(each.grad for each in model.parameters()))
    assert b".entry" in program
    assert b"tf32" not in program
    assert b".minnctapersm 1" in program


@pytest.mark.slow
def test_a_spread_of_ops_compiles_for_cuda(dev):
    cases = [
        case
        for each in (core, networks)
        for family in each.FAMILIES.values()
        for case in family.values()
    ]
    results = tree_leaves(
        [function(*moved(arguments, dev)) for function, *arguments in cases[::16]]
    )
    assert b".entry" in ptx_for(*filter(torch.is_tensor, results))
