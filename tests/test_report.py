"""`pyxc report`: its page in a browser, and what it makes of a bad dump."""

import json
import re
import runpy
import shutil

import pytest
from playwright.sync_api import expect

from pyxc.capture.execution import graph_cache
from pyxc.cli import main
from tools import browsers

MARKUP = "</script><img src=x> & <b>"
SCRIPT = f"""\
import torch

for rows in (32, 48):
    x = torch.ones(rows, 64).to("pyxc")
    y = x @ torch.ones(64, 96).to("pyxc")  # {MARKUP}
    z = x.cumsum(0)
    z.cpu()
"""


@pytest.fixture
def dump(dev, monkeypatch, tmp_path):
    """One graph with two programs, from a script whose name and text hold markup."""
    graph_cache.forget_all()
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / '<i>"é".py').write_text(SCRIPT)
    with monkeypatch.context() as patch:
        patch.setenv("PYXC_DUMP_DIR", "graphs")
        runpy.run_path(str(script))
    (folder,) = (tmp_path / "graphs").iterdir()
    return folder


@pytest.fixture
def opened(pytestconfig, monkeypatch, tmp_path):
    if not shutil.which("chromium") and not pytestconfig.getoption("require_tools"):
        pytest.skip("it needs chromium")
    # The browser's own use of Vulkan is not for the layer to check.
    monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)
    return lambda: browsers.page_of(tmp_path, "report.html")


@pytest.mark.slow
def test_the_page_links_kernels_ops_and_source(dump, opened, tmp_path):
    assert main(["report", "-o", "report.html", "graphs"]) == 0
    with opened() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address := (tmp_path / "report.html").as_uri())
        first, second = page.locator("#overview tbody tr").all()
        expect(first).to_contain_text("it is the first")
        expect(second).to_contain_text("input 0 was [32, 64], now [48, 64]")
        expect(second).to_contain_text('<i>"é".py:7')

        first.locator("a").click()
        shown = page.locator("section:visible")
        expect(shown.locator(".source .row")).to_have_text(SCRIPT.splitlines())
        kernel = shown.locator(".kernels tr", has_text="matmul_32x64x96")
        assert float(kernel.locator("td").nth(1).inner_text()) > 0
        kernel.locator("code").click()
        expect(shown.locator(".source .chosen")).to_have_text([re.compile(re.escape(MARKUP))])
        for stage, text in [
            ("Recorded", "aten.mm"),
            ("Optimized", "matmul"),
            ("StableHLO", "stablehlo.dot_general"),
            ("IREE", "matmul_32x64x96"),
        ]:
            shown.get_by_role("button", name=stage, exact=True).click()
            expect(shown.locator(".ir .chosen", has_text=text).first).to_be_attached()

        shown.get_by_role("button", name="Recorded").click()
        shown.locator(".source .row", has_text="cumsum").click()
        expect(shown.locator(".ir .chosen")).to_have_text([re.compile("aten.cumsum")])
        expect(kernel).not_to_have_class("chosen")
        page.locator("nav a").last.click()
        expect(shown).to_contain_text("n0 = 48")

        assert page.locator("img, b, i").count() == 0
        assert (requests, errors) == ([address], [])


@pytest.mark.slow
def test_the_page_has_the_source_as_it_ran(dump, opened, tmp_path):
    next(tmp_path.glob("*.py")).write_text("pass\n")
    assert main(["report", "--no-times", "graphs"]) == 0
    with opened() as page:
        page.locator("nav a").last.click()
        shown = page.locator("section:visible")
        expect(shown.locator(".source .row")).to_have_text(SCRIPT.splitlines())
        expect(shown).to_contain_text("has changed since the run")
        expect(shown).to_contain_text("were not timed")


@pytest.mark.parametrize(
    ("name", "content", "remark"),
    [
        ("1.json", b'{"line": ', r"cannot read \S+1.json"),
        ("1.json", b"[]", "not an object"),
        ("1.json", b'{"kernels": {"a": [1]}}', "has the wrong type"),
        ("1.json", b'{"target": "abacus"}', "no target"),
        ("1.json", None, "does not say why"),
        ("graph.json", b"\xff\xfe\xfd", r"cannot read \S+graph.json"),
        ("1.optimized.pxir", b"graph(", "could not be timed: .*expected"),
        ("1.optimized.pxir", b"\xff\x00", "could not be timed"),
        ("1.optimized.pxir", None, "lacks 1.optimized.pxir"),
    ],
)
def test_a_damaged_file_is_named_and_the_rest_is_shown(name, content, remark, dump, capsys):
    for path in dump.glob("2.*"):
        path.unlink()
    (dump / name).unlink() if content is None else (dump / name).write_bytes(content)
    is_timed = name.endswith("pxir") or remark == "no target"
    assert main(["report", "graphs", *["--no-times"] * (not is_timed)]) == 0
    page = (dump.parents[1] / "report.html").read_text()
    assert re.search(remark, page)
    assert 'data-stage="Recorded"' in page
    assert re.search(remark, capsys.readouterr().err) or remark == "does not say why"


def test_sizes_that_cannot_be_right_are_refused(dump, capsys):
    notes = json.loads((dump / "2.json").read_text())
    (dump / "2.json").write_text(json.dumps(notes | {"sizes": {"n0": -4}}))
    assert main(["profile", str(dump / "2.optimized.pxir")]) == 1
    assert "negative" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing"], "there is no folder missing"),
        (["file"], "there is no folder file"),
        (["empty"], "empty holds no graphs; run a script with PYXC_DUMP_DIR=empty first"),
        (["hollow"], "hollow holds no graphs"),
        (["-o", "missing/page.html", "empty"], "cannot write missing/page.html"),
        (["-o", "empty", "empty"], "cannot write empty"),
    ],
)
def test_bad_arguments_write_nothing(arguments, complaint, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for folder in ("empty", "hollow/1-graph1"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "file").touch()
    assert main(["report", *arguments]) == 1
    assert complaint in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.html"))
