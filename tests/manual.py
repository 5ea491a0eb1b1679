"""The README, its neighbours, and the pages under `docs/`."""

import re

from tests.helpers import ROOT

AT_THE_ROOT = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES = {path.name: path for path in [*AT_THE_ROOT, *sorted((ROOT / "docs").glob("*.md"))]}


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def python_snippets(page):
    # A registration would outlive the test, so one that is shown must be the source's own.
    files = [*(ROOT / "pyxc/lower/aten").glob("*.py"), ROOT / "examples/extension/plugin.py"]
    source = "".join(path.read_text() for path in files)
    return [each for each in snippets(page, "python") if each not in source]


def run_python_snippets(page):
    """The names that they define."""
    names = {"__name__": "snippet"}
    exec(compile("\n".join(python_snippets(page)), page, "exec"), names)
    return names
