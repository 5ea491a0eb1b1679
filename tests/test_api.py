import re
import textwrap

import pytest
import torch

import pyxc
from tests.helpers import ROOT, count, run_python


def test_importing_loads_neither_torch_nor_iree():
    program = "import pyxc, sys; print({'torch', 'iree', 'numpy'} & set(sys.modules))"
    assert run_python("-c", program).strip() == "set()"


def test_a_setting_comes_from_code_then_its_variable_then_its_default(monkeypatch):
    assert pyxc.config.fallback == "warn"
    monkeypatch.setenv("PYXC_FALLBACK", "allow")
    assert pyxc.config.fallback == "allow"
    pyxc.config.fallback = "error"
    assert pyxc.config.fallback == "error"
    del pyxc.config.fallback
    assert "fallback='allow'" in repr(pyxc.config)


def test_bad_settings_say_what_is_accepted(monkeypatch):
    with pytest.raises(pyxc.PyxcError, match=r"must be 'cpu' or 'vulkan' or 'cuda', not 'tpu'"):
        pyxc.device("tpu")
    with pytest.raises(pyxc.PyxcError, match="positive number"):
        pyxc.config.compile_timeout = 0
    with pytest.raises(AttributeError):
        pyxc.config.fallbacks = "error"
    monkeypatch.setenv("PYXC_EXECUTION", "fast")
    with pytest.raises(pyxc.PyxcError, match="PYXC_EXECUTION must be 'auto' or 'compiled' or"):
        pyxc.device()


def test_dump_shows_each_stage_and_runs_nothing(compiled):
    x = torch.ones(2, 3).to(compiled)
    y = (x @ x.t()).relu()
    assert "aten.relu self=%2 : f32[2, 2]" in pyxc.dump(y, stage="recorded")
    assert re.search(r"matmul .* : f32\[2, 2\]", pyxc.dump(y))
    assert "stablehlo.dot_general" in pyxc.dump(y, stage="stablehlo")
    assert set(pyxc.metrics.counters().values()) == {0}
    assert y.tolist() == [[3, 3], [3, 3]]
    assert "matmul" not in pyxc.dump(y)


def test_dump_refuses_bad_arguments(dev):
    with pytest.raises(pyxc.PyxcError, match="argument 0 is on cpu"):
        pyxc.dump(torch.ones(1))
    with pytest.raises(pyxc.PyxcError, match="'recorded' or 'optimized' or 'stablehlo'"):
        pyxc.dump(torch.ones(1, device=dev), stage="vmfb")


def test_metrics_count_report_and_reset(compiled):
    x = torch.ones(2).to(compiled)
    for _ in range(2):
        (x + x).cpu()
    assert [count(name) for name in ("compiles", "cache_hits", "executions", "host_reads")] == [
        1,
        1,
        2,
        2,
    ]
    assert re.search(r"executions +2\n(.|\n)*compiling +\d", pyxc.metrics.report())
    pyxc.metrics.reset()
    assert set(pyxc.metrics.counters().values()) == {0}


def test_reference_mode_never_calls_iree(dev):
    assert (torch.ones(2, device=dev) + 1).tolist() == [2, 2]
    assert count("compiles") == count("executions") == 0


def test_the_readmes_program_runs():
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    first, *_, last = run_python("-c", textwrap.dedent(program), PYXC_FALLBACK="error").split()
    assert float(last) < float(first)
