"""The report, the explanations, the dumps, the check against a replay, and the profiler."""

import re
import sys

import pytest
import torch

import pyxc
from pyxc.compiler import emission
from pyxc.ir.text import parse
from tests.helpers import assert_same, randn


def this_line():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


def test_the_report_gives_graphs_fallbacks_and_reads_with_their_lines(auto, monkeypatch):
    monkeypatch.setenv("PYXC_FALLBACK", "allow")
    x = torch.eye(2).to(auto)
    for _ in range(3):
        _, read = (x + x).tolist(), this_line()
    _, fallback = torch.linalg.eig(x), this_line()
    report = re.sub(" +", " ", pyxc.metrics.report())
    assert re.search(rf"graph \d+ 3 replayed, 1 ops, {re.escape(read)}\n", report)
    assert f"host_reads 3 {read}" in report
    assert f"aten::linalg_eig 1 {fallback}" in report
    assert all(f" {each} " in report for each in ("recording", "passes", "compiling", "transfers"))


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (
            lambda x: x(8, 127).exp(),
            lambda x: x(8, 128).exp(),
            "input 0 was [8, 127], now [8, 128]",
        ),
        (lambda x: x(2).exp(), lambda x: x(2).sin(), "op 0 was aten.exp, now aten.sin"),
        (lambda x: x(2).exp(), lambda x: x(2).exp().sin(), "op 1 was the end, now aten.sin"),
        (
            lambda x: x(2) ** 2,
            lambda x: x(2) ** 3,
            "exponent of aten.pow.Tensor_Scalar was 2, now 3",
        ),
        (lambda x: x(2) * 2, lambda x: x(2) * 3, "other of aten.mul.Tensor was 2, now 3"),
    ],
)
def test_each_compile_is_explained(first, second, reason, auto, monkeypatch, capsys):
    monkeypatch.setenv("PYXC_EXECUTION", "reference")
    monkeypatch.setenv("PYXC_EXPLAIN", "1")
    for program in (first, second, second):
        _, line = program(lambda *shape: randn(*shape).to(auto)).cpu(), this_line()
    earlier, later = capsys.readouterr().err.splitlines()
    assert earlier.endswith(f"ended at {line}): it is the first")
    assert reason in later


def test_graphs_that_keep_changing_give_one_warning(auto):
    with pytest.warns(UserWarning, match=r"new graphs.*exponent .* was 15, now 16") as caught:
        _ = [(randn(2).to(auto) ** power).sum().item() for power in range(1, 40)]
    assert [each.filename for each in caught] == [__file__]


def test_each_stage_is_saved(each_mode, monkeypatch, tmp_path):
    monkeypatch.setenv("PYXC_DUMP_DIR", str(tmp_path / "graphs"))
    randn(3).to(each_mode).cosh().cpu()
    (folder,) = (tmp_path / "graphs").iterdir()
    texts = {path.name: path.read_text() for path in folder.iterdir()}
    assert parse(texts.pop("1.recorded.pxir")).nodes[0].op.name == "aten.cosh"
    assert "exp" in texts.pop("1.optimized.pxir")
    assert set(texts) == {"1.stablehlo.mlir", "1.iree.mlir", "1.json"}


def test_the_check_names_the_first_wrong_op(compiled, monkeypatch, recwarn):
    monkeypatch.setenv("PYXC_CHECK", "1")
    x = randn(3, 4).to(compiled)
    assert_same(x.max(1).values.tanh() * 2, randn(3, 4).max(1).values.tanh() * 2)
    assert not recwarn
    emit = emission.module_to_run
    monkeypatch.setattr(emission, "module_to_run", lambda *a: emit(*a).replace(".sqrt", ".exp"))
    with pytest.warns(
        UserWarning, match=r"first at op 2, aten.sqrt : f32\[4\], which is"
    ) as caught:
        _ = [(x.abs().max(0).values.sqrt() * 2).cpu() for _ in range(2)]
    assert len(caught) == 1


def test_a_profile_shows_the_phases(compiled):
    with torch.profiler.profile() as profile:
        y = randn(3).to(compiled).exp()
        pyxc.sync()
        y.cpu()
    phases = {f"pyxc::{each}" for each in ("passes", "compiling", "running", "transfers")}
    assert phases <= {event.name for event in profile.events()}
