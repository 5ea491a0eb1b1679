"""The manual's Python snippets run, and its links lead somewhere."""

import re

import pytest

from pyxc.ir.passes.checks import checks_in
from pyxc.ir.text import parse
from tests.helpers import ROOT

SURE_CHECK = """graph() {
  %yes = constant true : i1[]
  check %yes, error="IndexError", message="never"
  return %yes }"""
PAGES = {path.name: path for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def snippets(page):
    found = re.findall(r"```python\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
    # A lowering cannot be registered twice, so the one that is shown must be the source's own.
    source = "".join(path.read_text() for path in (ROOT / "pyxc/lower/aten").glob("*.py"))
    return [each for each in found if each not in source]


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if snippets(page)])
def test_the_snippets_of_a_page_run_in_turn(page, dev, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "snippet"}
    exec(compile("\n".join(snippets(page)), page, "exec"), names)
    if page == "passes.md":
        assert not checks_in(names["drop_sure_checks"](parse(SURE_CHECK)))
    else:
        assert capsys.readouterr().out or list(tmp_path.iterdir())


def test_each_link_has_its_page_and_heading():
    for path in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (path.parent / (file or path.name)).read_text(), re.M
            )
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{path.name}: {file}#{anchor}"
