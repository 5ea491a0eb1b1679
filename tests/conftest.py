import os

import pytest
from hypothesis import settings

import pyxc

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """Tests and their subprocesses see none of the user's settings, nor the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PYXC_")]:
            patch.delenv(name)
        patch.setenv("PYXC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def _device(monkeypatch, execution):
    """The device with nothing pending, nothing counted, and no fallback allowed."""
    monkeypatch.setenv("PYXC_EXECUTION", execution)
    monkeypatch.setenv("PYXC_FALLBACK", "error")
    device = pyxc.device()
    pyxc.metrics.reset()
    yield device
    monkeypatch.setenv("PYXC_EXECUTION", "reference")
    pyxc.sync()


@pytest.fixture
def dev(monkeypatch):
    """The device in `reference` mode, which needs no compiler."""
    yield from _device(monkeypatch, "reference")


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The device in `compiled` mode, with empty caches."""
    from pyxc.capture import families

    families.forget_all()
    monkeypatch.setenv("PYXC_CACHE_DIR", str(tmp_path / "cache"))
    yield from _device(monkeypatch, "compiled")


@pytest.fixture(params=["dev", "compiled"])
def each_mode(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def allow_fallback(dev, monkeypatch):
    monkeypatch.setenv("PYXC_FALLBACK", "allow")
