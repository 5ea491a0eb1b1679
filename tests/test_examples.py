import re

import pytest

from examples import pretrained
from tests.helpers import run_python
from tests.models.test_models import bert
from tools.benchmarks import export, fixed_shapes, whole_scripts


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
    monkeypatch.setattr(fixed_shapes, "measure", lambda *_: results)
    assert export.speed_row("minilm", 1).endswith("| 4.00 | 2.00 | 0.50 |")


def test_the_script_benchmark_warms_its_cache_and_compares_results(monkeypatch):
    def runs(*results):
        counters = {"executions": 9, "replays": 1}
        times = [(10, False), (20, True), (8, True), (5, False), (10, False)]
        made = (
            whole_scripts.Run(t, {"loss": [x]}, counters, c)
            for (t, c), x in zip(times, results, strict=True)
        )
        monkeypatch.setattr(whole_scripts, "run", lambda *_: next(made))
        return whole_scripts.row(whole_scripts.SCRIPTS["gnn"])

    assert runs(1, 1, 1, 1, 1)[1:] == ["10, 10", "0.50", "2.00", "90%"]
    with pytest.raises(SystemExit, match="loss differ"):
        runs(1, 1, 2, 1, 1)
