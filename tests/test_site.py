"""The manual as a site, which `make docs` builds."""

import re
import shutil

import pytest

from tests.helpers import run_python
from tests.manual import PAGES
from tests.releases import surface
from tools.browsers import page_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run_python("-m", "mkdocs", "build", "--strict", "--site-dir", folder)
    return folder


def test_the_api_reference_has_each_public_name_and_no_other(site):
    facts = (fact.split() for fact in surface.facts())
    names = {words[1] for words in facts if words[0] == "name"}
    # The reference links to the table of `torch.pyxc`, and has the functions of `pyxc.metrics`.
    public = {name for name in names if name.startswith(("pyxc.", "module."))} - {"pyxc.metrics"}
    public |= {"pyxc.__version__", "pyxc.integrations.transformers.export", "module.__call__"}
    # It also links to the table of what extensions are built from.
    table = PAGES["extending.md"].read_text().partition("## Building blocks")[2]
    public -= {f"pyxc.extend.{name}" for name in re.findall(r"^\| `(\w+)", table, re.MULTILINE)}
    headings = re.findall(r"<h[34] .*?</h[34]>", (site / "api.html").read_text(), re.DOTALL)
    shown = {re.sub(r"<.*?>|&para;", "", each, flags=re.DOTALL).strip() for each in headings}
    shown = {name if "." in name else f"module.{name}" for name in shown if " " not in name}
    assert shown == public


def test_a_reader_goes_from_the_readme_to_a_search_result_with_no_network(site, pytestconfig):
    if not shutil.which("chromium") and not pytestconfig.getoption("require_tools"):
        pytest.skip("it needs Chromium")
    # This file loads nothing, so that every request of a page is seen.
    with page_of(site, "sitemap.xml") as page:
        home, foreign = page.url.removesuffix("sitemap.xml"), []

        def refuse(route):
            foreign.append(route.request.url)
            route.abort()

        page.context.route(lambda url: not url.startswith(home), refuse)
        page.set_viewport_size({"width": 1400, "height": 900})
        page.goto(home)
        page.locator("article").get_by_role("link", name="Using the device").first.click()
        page.wait_for_url("**/device.html")
        page.get_by_placeholder("Search").press_sequentially("winograd")
        page.locator(".md-search-result a[href*='kernels.html']").first.wait_for()
    assert foreign == []
