import shutil
import sys

import pytest

from tests.gpus.standin import building
from tests.gpus.standin_card import Card


@pytest.fixture
def standin(tmp_path, monkeypatch):
    """New processes get the stand-in, even beside a real driver. Its reports go to this file."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the stand-in needs Linux and gcc")
    (reports := tmp_path / "reports").touch()
    for name, value in building.environment(reports).items():
        monkeypatch.setenv(name, value)
    return reports


@pytest.fixture
def card(standin):
    """The stand-in in this process, with a fault forgotten afterwards."""
    card = Card(standin)
    yield card
    card.driver.cuDevicePrimaryCtxReset(0)
