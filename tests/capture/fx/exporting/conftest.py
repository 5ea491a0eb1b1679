import itertools

import pytest

import pyxc
from pyxc.runtime import targets


@pytest.fixture
def one_build(monkeypatch):
    """Only the fastest build for this machine, which halves the compiler's work."""
    name = targets.full_name("cpu")
    exports = targets.EXPORTED[name].exports
    monkeypatch.setitem(exports, name, exports[name][:1])


@pytest.fixture
def exported(tmp_path, one_build):
    """Exports to a new folder, and loads the module."""
    folders = (tmp_path / f"module{n}.pyxc" for n in itertools.count())

    def export(model, *args, **options):
        folder = next(folders)
        pyxc.export(model, args[0] if isinstance(model, dict) else args, folder, **options)
        return pyxc.load(folder)

    return export
