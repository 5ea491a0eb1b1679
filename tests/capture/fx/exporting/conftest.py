import itertools

import pytest

import pyxc


@pytest.fixture
def exported(tmp_path, one_build):
    """Exports to a new folder, and loads the module."""
    folders = (tmp_path / f"module{n}.pyxc" for n in itertools.count())

    def export(model, *args, **options):
        folder = next(folders)
        pyxc.export(model, args[0] if isinstance(model, dict) else args, folder, **options)
        return pyxc.load(folder)

    return export
