"""The user's line reaches late errors, dumps and profiles, and never a program."""

import json
import sys

import pytest
import torch
import torch.nn.functional as F

import pyxc
from pyxc.capture.core import origins
from pyxc.capture.execution import graph_cache
from pyxc.cli import main
from pyxc.compiler import emission
from pyxc.ir.text import parse
from tests.helpers import randn


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    graph_cache.forget_all()


def line_in(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def two_lookups(table, first, second):
    rows = F.embedding(first, table)
    return rows + table.index_select(0, second)


def product(x):
    y = x @ x
    return y.softmax(-1)


def ours(function, **options):
    return torch.compile(function, backend="pyxc", **options)


# How a function is wrapped, and whether its tensors are on the device.
WAYS = {
    "device": (lambda function: function, True),
    "jit": (pyxc.jit, True),
    "compile": (ours, True),
    "jit of compile": (lambda function: pyxc.jit(ours(function)), True),
    "compile on the CPU": (ours, False),
    "dynamic on the CPU": (lambda function: ours(function, dynamic=True), False),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_late_error_names_the_call_that_failed(way, each_mode):
    wrap, is_on_device = WAYS[way]
    function, device = wrap(two_lookups), each_mode if is_on_device else "cpu"
    table = torch.nn.Parameter(randn(5, 2).to(device), requires_grad=False)
    good, bad = [1, 2, 3], [1, 7, 3]

    def call(*indices):
        return function(table, *(torch.tensor(each).to(device) for each in indices)).cpu()

    for _ in range(4):
        call(good, good)
    for indices, op, offset in [((bad, good), "embedding", 1), ((good, bad), "index_select", 2)]:
        with pytest.raises((IndexError, RuntimeError)) as raised:
            call(*indices)
        note = f"It comes from aten.{op} at {line_in(two_lookups, offset)}"
        assert raised.value.__notes__ == [note]


@pytest.mark.parametrize("way", WAYS)
def test_a_dump_has_each_ops_line_and_each_kernels(way, dev, monkeypatch, tmp_path):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path))
    wrap, is_on_device = WAYS[way]
    wrap(product)(randn(64, 64).to(dev if is_on_device else "cpu")).cpu()
    (folder,) = tmp_path.iterdir()
    recorded = parse((folder / "1.recorded.pxir").read_text())
    lines = {node.op.name: str(node.location.source) for node in recorded.nodes}
    assert (lines["aten.mm"], lines["aten._softmax"]) == (line_in(product, 1), line_in(product, 2))
    notes = json.loads((folder / "1.json").read_text())
    assert notes["line"].startswith(f"{__file__}:")
    kernels = notes["kernels"]
    (matmul,) = (lines for name, lines in kernels.items() if name.startswith("matmul"))
    assert line_in(product, 1) in matmul
    assert all(kernels.values())
    assert any(line_in(product, 2) in lines for lines in kernels.values())


def test_a_backward_op_has_the_line_of_its_forward_op(dev, monkeypatch, tmp_path):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path))
    x = randn(8, 8).to(dev).requires_grad_()
    product(x).square().sum().backward()
    x.grad.cpu()
    nodes = parse(next(tmp_path.glob("*/1.recorded.pxir")).read_text()).nodes
    lines = [(node.op.name, str(node.location.source)) for node in nodes]
    assert ("aten._softmax_backward_data", line_in(product, 2)) in lines
    assert [line for op, line in lines if op == "aten.mm"] == [line_in(product, 1)] * 3


@pytest.mark.parametrize("way", ["device", "compile", "compile on the CPU"])
def test_a_dump_leaves_the_module_as_it_is(way, compiled, monkeypatch, tmp_path):
    modules, emit = [], emission.module_to_run
    monkeypatch.setattr(
        emission, "module_to_run", lambda *a: modules.append(emit(*a)) or modules[-1]
    )
    wrap, is_on_device = WAYS[way]
    for is_dumped in (False, True):
        torch.compiler.reset()
        graph_cache.forget_all()
        if is_dumped:
            monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path / "graphs"))
        wrap(product)(randn(8, 8).to(compiled if is_on_device else "cpu")).cpu()
    plain, dumped = modules
    assert plain == dumped
    assert __file__ not in plain


def test_lines_are_looked_up_only_while_dumping(dev, monkeypatch, tmp_path):
    for is_dumped in (False, True, False):
        with monkeypatch.context() as patch:
            if is_dumped:
                patch.setenv("PYXC_DUMP_DIR", str(tmp_path))
            randn(2).to(dev).exp().cpu()
            assert origins.are_kept() == is_dumped


@pytest.mark.slow
def test_a_profile_takes_symbolic_sizes_from_the_run(compiled, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path / "graphs"))
    for size in (24, 40):
        product(randn(size, size).to(compiled)).cpu()
    assert main(["profile", str(*tmp_path.glob("graphs/*/2.optimized.pxir"))]) == 0
    sizes, _, *kernels, _ = capsys.readouterr().out.splitlines()
    assert sizes == "With n0 = 40, as in the run:"
    assert all("test_origins.py:" in each for each in kernels)
    (matmul,) = (each for each in kernels if " matmul_" in each)
    assert f"test_origins.py:{product.__code__.co_firstlineno + 1}" in matmul


def test_a_trace_names_each_program_and_its_line(compiled):
    with torch.profiler.profile() as profile:
        _, line = randn(3).to(compiled).exp().cpu(), sys._getframe().f_lineno
    (name,) = (each.name for each in profile.events() if each.name.startswith("pyxc::graph "))
    assert name.endswith(f"({__file__}:{line})")
