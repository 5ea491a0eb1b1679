"""pyxc works as users install it, from a wheel or a git URL, with no clone in sight."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from tests.manual import python_snippets

pytestmark = pytest.mark.slow
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, folder, **variables):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_of(package):
    found = (each for each in package.rglob("*") if "__pycache__" not in each.parts)
    return {each.relative_to(package) for each in found if each.is_file()}


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    """The folder that pyxc is installed in. What it was built from is gone."""
    clone, pip = tmp_path / "clone", [sys.executable, "-m", "pip"]
    shutil.copytree(ROOT / "pyxc", clone / "pyxc")
    for name in (".gitignore", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, clone)
    if request.param == "wheel":
        run(*pip, "wheel", *OFFLINE, clone, folder=tmp_path)
        [source] = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
            run("git", *words, folder=clone)
        source = f"git+{clone.as_uri()}"
    run(*pip, "install", *OFFLINE, "--target", "site", source, folder=tmp_path)
    shutil.rmtree(clone)
    return tmp_path / "site"


def test_the_readme_and_the_extension_example_run(installed, tmp_path):
    assert files_of(installed / "pyxc") == files_of(ROOT / "pyxc")
    app = shutil.copytree(ROOT / "examples" / "extension", tmp_path / "app")

    def python(*words):
        return run(sys.executable, *words, folder=app, PYTHONPATH=str(installed))

    assert python("-c", "import pyxc; print(pyxc.__file__)").startswith(str(installed))
    losses = [float(each) for each in python("-c", *python_snippets("README.md")).split()]
    assert losses[-1] < losses[0] / 10
    assert python("main.py").count("of PyTorch") == 3
    plugin = ["--load-plugin", "plugin", "-O", "--check"]
    assert "abs" not in python(installed / "bin" / "pyxc-opt", "step.pxir", *plugin)
