"""`pyxc tune` keeps the fastest candidate for each kernel, and later compiles use it."""

import re

import pytest

from pyxc.cli import main
from pyxc.compiler import timing
from pyxc.compiler.program import compile_graph
from pyxc.ir.text import parse
from pyxc.lower import machines, pipeline
from pyxc.lower.codegen import tuning
from pyxc.runtime import tunings
from pyxc.runtime.targets import TARGETS
from tests.gpus import kernel_cases as cases
from tests.helpers import run_python
from tests.lower.codegen import interpreted

PRODUCT = """graph(%x: f32[48, 64], %y: f32[64, 96]) {
  %z = matmul %x, %y
  %e = exp %z
  return %e
}"""


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("PYXC_CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "step.pxir").write_text(PRODUCT)
    return str(path)


def kernels_in_a_compile():
    sources = []

    def emit(*given):
        sources.append(pipeline.module_to_run(*given))
        return sources[-1]

    compile_graph(pipeline.optimize(parse(PRODUCT)), "cpu", emit)
    return set(re.findall(r"@(matmul_\w+)", sources[0]))


def test_a_winner_is_used_until_another_tuning_drops_it(saved, monkeypatch, capsys):
    def tune_with(second):
        def seconds_of(node, candidates):
            return [1, second, *[1] * len(candidates)][: len(candidates)]

        monkeypatch.setattr(timing, "seconds_of", seconds_of)
        assert main(["tune", saved]) == 0
        return capsys.readouterr().out.split()[-1], kernels_in_a_compile()

    default = kernels_in_a_compile()
    winner, kernels = tune_with(0.5)
    assert (winner, kernels != default) == ("tile_rows=4", True)
    assert tune_with(0.99) == ("unchanged", default)


def test_a_winner_that_no_longer_exists_is_ignored(saved):
    default = kernels_in_a_compile()
    machine = machines.MACHINES[TARGETS["cpu"].local_variant().machine]
    kernels = timing.kernels_of(pipeline.optimize(parse(PRODUCT)), machine)
    tunings.save(TARGETS["cpu"], {tuning.digest_of(node): "gone=1" for node, _ in kernels})
    assert kernels_in_a_compile() == default


@pytest.mark.slow
@pytest.mark.parametrize("name", tuning.candidates(machines.AVX2))
def test_each_candidate_gives_right_results(name, monkeypatch):
    candidate, loops_for = tuning.candidates(machines.AVX2)[name], interpreted.loops_for
    monkeypatch.setattr(interpreted, "loops_for", lambda node, _: loops_for(node, candidate))
    for case in (cases.matmuls(24, 14, 40), cases.attention(19, 19, 4, True)):
        case.check(interpreted.interpreted, machines.AVX2)


@pytest.mark.slow
def test_the_cpu_is_timed(saved, capsys):
    assert main(["tune", saved]) == 0
    assert re.search(r"[\d.]+ +[\d.]+ +1  matmul_48x64x96_\w+: \w+", capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["tune", "profile"])
def test_a_gpu_is_timed(gpu, command, saved, monkeypatch):
    monkeypatch.setenv("PYXC_TARGET", gpu)
    assert "matmul_48x64x96_" in run_python("-m", "pyxc.cli", command, saved)
