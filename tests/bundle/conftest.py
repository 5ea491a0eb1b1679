import shutil

import pytest

from tools.builds import only_one_build


@pytest.fixture(scope="session")
def needs(pytestconfig):
    """Skips the test unless each of the programs is installed."""

    def check(*programs):
        if missing := [str(each) for each in programs if not shutil.which(each)]:
            (pytest.fail if pytestconfig.getoption("require_tools") else pytest.skip)(
                f"it needs {', '.join(missing)}"
            )

    return check


@pytest.fixture(scope="module")
def one_build():
    """An export, which is only the reference here, builds for this machine alone."""
    with only_one_build():
        yield
