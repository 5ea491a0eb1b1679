import re

import pytest

from examples import pretrained
from tests.helpers import run_python
from tests.test_models import bert
from tools import benchmark, benchmark_export


@pytest.mark.slow
def test_the_demo_trains_samples_and_reports():
    output = run_python("-m", "examples.demo", "--steps", 20, PYXC_FALLBACK="error")
    first, last = map(float, re.findall(r"step +\d+  loss (\S+)", output))
    assert last < first - 1
    assert all(part in output for part in ("class Reader", "times eager's speed", "executions"))


def test_the_pretrained_example_reports_each_model(dev, monkeypatch, capsys):
    monkeypatch.setattr(pretrained, "models", lambda: [("tiny", *bert())])
    pretrained.main()
    assert float(re.match(r"tiny differs from the CPU by (\S+)", capsys.readouterr().out)[1]) < 1e-4


def test_the_export_benchmark_prints_a_row(monkeypatch):
    rounds = {"eager": [4], "on_device": [2], "on_cpu_tensors": [3], "static": [1], "dynamic": [4]}
    results = {side: {"rounds": each} for side, each in rounds.items()}
    monkeypatch.setattr(benchmark, "measure", lambda *_: results)
    assert benchmark_export.speed_row("minilm", 1).endswith("| 4.00 | 2.00 | 0.50 |")
