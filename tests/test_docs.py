"""The manual's Python snippets run, and its links lead somewhere."""

import re

import pytest

from tests.helpers import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
# These show parts of pyxc's own source, and cannot run alone.
EXCERPTS = ("@lowering", "def ")


def snippets(page):
    found = re.findall(r"```python\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
    return [each for each in found if not each.startswith(EXCERPTS)]


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if snippets(page)])
def test_the_snippets_of_a_page_run_in_turn(page, dev, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(snippets(page)), page, "exec"), {"__name__": "snippet"})
    assert capsys.readouterr().out


def test_each_link_has_its_page_and_heading():
    for path in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (path.parent / (file or path.name)).read_text(), re.M
            )
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{path.name}: {file}#{anchor}"
