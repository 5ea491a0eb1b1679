"""Plain StableHLO, as a choice and as the fallback when a kernel does not compile."""

import pytest
import torch

import pyxc
from pyxc.compiler import emission
from pyxc.lower import pipeline
from pyxc.runtime import cache
from tests.helpers import assert_matches_cpu, count, randn


def program(device):
    x, rows = randn(6, 40).to(device), torch.tensor([2, 0, 2]).to(device)
    y = (x @ x.T).softmax(1)
    y[1:3] = 0
    return [each.cpu() for each in (y.cumsum(0), x.sort().values, x.index_add(0, rows, x[:3]))]


@pytest.fixture
def sources(monkeypatch):
    """What IREE is given. `sources.spoils` picks the backends whose modules it cannot parse."""

    class Sources(list):
        spoils = staticmethod(lambda backend: False)

    def emit(graph, backend):
        made.append(pipeline.module_to_run(graph, backend))
        return made[-1] + "spoiled" * made.spoils(backend)

    made = Sources()
    monkeypatch.setattr(emission, "module_to_run", emit)
    monkeypatch.setattr(cache, "_warned", set())
    return made


def test_the_setting_takes_effect_at_once(compiled, sources, monkeypatch):
    for codegen in ("kernels", "stablehlo"):
        monkeypatch.setenv("PYXC_CODEGEN", codegen)
        assert_matches_cpu(program, compiled)
    assert ["hal.executable" in each for each in sources] == [True, False]
    assert "stablehlo.sort" in sources[1]
    assert count("compile_retries") == 0


@pytest.mark.parametrize("retries", [1, 2])
def test_each_backend_is_the_fallback_for_the_one_before(retries, compiled, sources):
    sources.spoils = lambda backend: (
        backend.machine is not None or (retries == 2 and not backend.is_last_resort)
    )
    with pytest.warns(UserWarning, match="compiled a graph as plain StableHLO"):
        assert_matches_cpu(lambda device: (randn(3).to(device) * 2).exp(), compiled)
    assert (len(sources), count("compile_retries")) == (retries + 1, retries)


def test_an_unknown_code_generator_is_refused():
    with pytest.raises(pyxc.PyxcError, match="'kernels' or 'stablehlo'"):
        pyxc.config.codegen = "llvm"
